"""Variables, queues, containers, tables, random ops and training steps."""
