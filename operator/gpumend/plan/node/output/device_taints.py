"""The writes that keep new claims off a card that is out, and off no other. They come before any other for its node."""

from gpumend.plan import isolation
from gpumend.plan.actions import Action, DeleteTaintRule, PatchNode, TaintDevice
from gpumend.plan.node.output import cordon
from gpumend.plan.snapshot import NodeSnapshot


def writes(snapshot: NodeSnapshot) -> list[Action]:
    """A cordon if rules will not do, then the new rules, and only then the removal of old ones."""
    card, node, actions = isolation.held_gpu(snapshot), snapshot.node, list[Action]()
    if card and node and isolation.doubt(snapshot, card) and (patch := cordon.around_card(node, card)):
        actions.append(PatchNode(patch))
    if snapshot.dra.no_rules or not (card or snapshot.dra.rules):
        return actions
    wanted, rules = isolation.wanted_rules(snapshot), [rule for rule in snapshot.dra.rules if not rule.deleting]
    actions += [DeleteTaintRule(rule) for rule in rules if not rule.intact]
    actions += map(TaintDevice, isolation.missing_rules(snapshot))
    return [*actions, *(DeleteTaintRule(rule) for rule in rules if rule.intact and rule.device not in wanted)]
