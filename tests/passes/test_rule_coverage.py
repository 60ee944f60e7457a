"""No built-in rule goes without a test where it fires and a test of a near miss."""

from grapple.passes import all_rules
from tests.passes import test_arithmetic, test_batchnorm, test_constfold, test_fusion

# Each runs the example of every rule in its BY_NAME, and every graph in its NEAR_MISSES.
FAMILIES = test_arithmetic, test_batchnorm, test_constfold, test_fusion
NAMES = sorted(rule.name for rule in all_rules())


def test_no_two_rules_share_a_name():
    assert sorted(set(NAMES)) == NAMES


def test_every_rule_is_tested_on_its_example():
    assert sorted(name for family in FAMILIES for name in family.BY_NAME) == NAMES


def test_every_rule_is_tested_on_a_near_miss():
    tested = [name for family in FAMILIES for name, misses in family.NEAR_MISSES.items() if misses]
    assert sorted(tested) == NAMES
