"""`fairfill doctor`."""

from typing import Annotated

import typer
lazy import msgspec

from fairfill.cli.agent import CgroupRootOption
lazy from fairfill.agent.capabilities import describe
lazy from fairfill.agent.doctor import diagnose
lazy from fairfill.model.colocation import ControlState


def doctor(
    kube_cgroup_root: CgroupRootOption = None,
    as_json: Annotated[bool, typer.Option("--json", help="For programs.")] = False,
) -> None:
    """Show what this kernel can enforce, and what would fix the rest. Exits with 1 if a control has failed.

    \b
    Examples:
      fairfill doctor
      kubectl exec daemonset/fairfill-agent -- fairfill doctor
    """
    found = diagnose(kube_cgroup_root)
    if as_json:
        print(msgspec.json.encode(found).decode())
    else:
        print(f"{found.kernel}, {found.cgroups}", "", *describe(found.controls), sep="\n")
    raise typer.Exit(int(any(control.state is ControlState.FAILED for control in found.controls)))
