def report(work: str, measured: str, target: str = "", met: bool | None = None) -> None:
    """Print one row of results. A row without a target is there for comparison."""
    verdict = "" if met is None else f"target {target}: {'met' if met else 'MISSED'}"
    print(f"{work:<66} {measured:>24}  {verdict}".rstrip(), flush=True)
