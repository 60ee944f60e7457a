"""Variables, queues, containers, random ops and training steps."""
