from collections import Counter
from dataclasses import dataclass


class Neighbours:
    """The least `Surroundings`: a task may avoid, or need, a node that has a task with some `app` label."""

    def __init__(self, budgets=None):
        self.budgets = budgets or {}
        self.apps = Counter()

    def add(self, task, node):
        self.apps[node, task.labels.get("app")] += 1

    def remove(self, task, node):
        self.apps[node, task.labels.get("app")] -= 1

    def judge(self, task):
        return task.neighbour_rules and _Judge(self, *task.neighbour_rules)

    def disruption_budgets(self, task):
        app = task.labels.get("app")
        return [(app, self.budgets[app])] if app in self.budgets else []


@dataclass(frozen=True)
class _Judge:
    neighbours: Neighbours
    rule: str
    app: str

    @property
    def version(self):
        return self.rule == "need" and frozenset((+self.neighbours.apps).items())

    def choose(self, openings):
        return next((node for node in openings.passing(None) if not self.rejects(node)), None)

    def rejects(self, node):
        is_there = self.neighbours.apps[node.name, self.app] > 0
        return None if is_there == (self.rule == "need") else "have the wrong neighbours"
