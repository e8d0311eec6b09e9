"""The network between the job's nodes."""

from remorapy.findings import wording
from remorapy.findings.case import Case
from remorapy.findings.rule import MIB, Finding, rule
from remorapy.units import count, size
from remorapy.unknowns import sum_known


@rule("ethernet-not-fabric", hides=["low-cpu-efficiency", "mpi-bound"])
def ethernet_not_fabric(
    case: Case, *, ethernet_bytes_per_s: float = 5 * MIB, ethernet_fabric_share: float = 0.1
) -> Finding | None:
    summary, nodes = case.summary, case.nodes
    fabric = summary.get("fabric")
    if not fabric or fabric.get("sent_bytes") is None or len(nodes) < 2:
        return None
    if case.any_shared or fabric.get("saturated"):  # a counter that stuck gives a lower bound
        return None
    # What the nodes send each other is both sent and received. File systems may use Ethernet too.
    flows = []
    for direction, kind in (("sent", "write"), ("received", "read")):
        mounts = (summary.get("filesystems") or {}).values()
        files = sum_known(figures.get(f"{kind}_bytes") for figures in mounts) or 0
        files = max(files, summary[f"{kind}_bytes"] or 0)
        flows.append((case.job.total(f"ethernet.{direction}") or 0) - files)
    between = min(flows)
    if between <= ethernet_bytes_per_s * case.job.elapsed_s * len(nodes):
        return None
    if fabric["sent_bytes"] >= ethernet_fabric_share * between:
        return None
    message = (
        f"The nodes exchanged about {size(between)} over Ethernet, "
        f"but only {size(fabric['sent_bytes'])} over the fast fabric."
    )
    advice = "Use the site's MPI module, and check UCX_TLS, FI_PROVIDER and NCCL_IB_DISABLE."
    return Finding("warning", message, advice, "ethernet.sent")


@rule("fabric-errors", needs_samples=False)
def fabric_errors(case: Case, *, fabric_errors_per_hour: float = 10) -> Finding | None:
    fabric = case.summary.get("fabric") or {}
    errors, names = fabric.get("errors"), fabric.get("error_nodes")
    # A sound link has a stray error now and then. A long job must not hide a burst of them.
    hours = min(10.0, case.job.elapsed_s / 3600)
    if not errors or not names or errors <= fabric_errors_per_hour * hours * len(names):
        return None
    if {node.name for node in case.all_nodes if node.shared}.intersection(names):
        return None
    message = f"The fabric counted {count(errors, 'error')} on {wording.hosts(names)}."
    metric = next((f"{kind}.errors" for kind in fabric.get("series", ())), None)
    return Finding("warning", message, wording.tell_the_site(case, names), metric)
