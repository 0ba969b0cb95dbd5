"""Where the kubelet and the container runtime keep pods in the cgroup tree."""

from msgspec import Struct

from fairfill.colocation.workloads import Tier
from fairfill.linux.cgroups import Tree

# The kubelet's cgroup root on most clusters, and on kind.
USUAL_ROOTS = ("", "kubelet")


class Kubepods(Struct, frozen=True):
    names: tuple[str, ...]  # The kubelet's cgroup root, then `kubepods`.
    systemd: bool

    @staticmethod
    def find(tree: Tree, root: str | None = None) -> Kubepods | None:
        """By what is there. A change of driver leaves an empty tree behind, so the fullest one wins."""
        roots = USUAL_ROOTS if root is None else [root]
        layouts = [Kubepods((*_names(r), "kubepods"), systemd) for r in roots for systemd in (True, False)]
        present = [layout for layout in layouts if tree.exists(layout.top)]
        return max(present, key=lambda layout: layout._population(tree), default=None)

    @property
    def top(self) -> str:
        return self._group(self.names)

    @property
    def roots(self) -> list[str]:
        """From the outermost down to `top`."""
        return [self._group(self.names[: depth + 1]) for depth in range(len(self.names))]

    @property
    def tiers(self) -> dict[Tier, str]:
        return {tier: self._group((*self.names, tier.lower())) for tier in (Tier.BURSTABLE, Tier.BEST_EFFORT)}

    def pod(self, tier: Tier, uid: str) -> str:
        between = () if tier is Tier.GUARANTEED else (tier.lower(),)
        return self._group((*self.names, *between, f"pod{uid}"))

    def _group(self, names: tuple[str, ...]) -> str:
        if not self.systemd:
            return "/" + "/".join(names)
        parts = [name.replace("-", "_") for name in names]
        return "".join(f"/{'-'.join(parts[: depth + 1])}.slice" for depth in range(len(parts)))

    def _population(self, tree: Tree) -> int:
        return sum(len(tree.children(g)) for g in (self.top, *self.tiers.values()) if tree.exists(g))


def container_id(group: str) -> str:
    """From `ID`, `crio-ID`, `cri-containerd-ID.scope` and the like. CRI-O's monitor is no container."""
    name = group.rpartition("/")[2].removesuffix(".scope")
    return "" if name.startswith("crio-conmon-") else name.rpartition("-")[2]


def _names(root: str) -> list[str]:
    """`/a/b` and `/a.slice/a-b.slice` both name the root (a, b)."""
    names = [name for name in root.split("/") if name]
    return names[-1].removesuffix(".slice").split("-") if names and names[-1].endswith(".slice") else names
