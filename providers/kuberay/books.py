"""One round of bookkeeping for the whole cluster: a snapshot and wishes in, a patch and a listing out."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from msgspec.structs import replace

from tidegate.events import Attempt, Failure, Instance
from tidegate.providers.kuberay.group import Group
from tidegate.providers.kuberay.ledger import (
    ANNOTATION,
    MAX_ENDED,
    MAX_PODS,
    Account,
    Host,
    Replica,
    packed,
    read_ledger,
)
from tidegate.providers.kuberay.objects import Pod, ScaleStrategy, Snapshot, WorkerGroup
from tidegate.providers.kuberay.trouble import Trouble, refusal, why_ended, why_not_created, why_not_started


@dataclass
class Wishes:
    attempts: list[Attempt] = field(default_factory=list)
    leaving: set[str] = field(default_factory=set)
    """Ids of instances, and names of their pods."""
    listing: bool = False
    """Only what a listing is about to show is adopted. Until then a launch may claim it."""


class Books:
    """The cluster as it will be once `patch()` is applied."""

    def __init__(
        self, snapshot: Snapshot, wishes: Wishes, pending_timeout_s: float, note: Callable[[str], str]
    ) -> None:
        self._snapshot, self._timeout_s, self._note = snapshot, pending_timeout_s, note
        self._ledger = read_ledger(snapshot.cluster.metadata)
        self._groups = self._open_groups()
        self.pods = len(snapshot.pods)
        self.spared: list[Host] = []
        for group in self._groups.values():
            group.observe(wishes.leaving)
            self.spared += group.release(wishes.leaving)
            self._ledger.ended += [self._ended(group, replica, host) for replica, host in group.ended]
        del self._ledger.ended[:-MAX_ENDED]
        for attempt in wishes.attempts:
            self._add(attempt)
        for group in self._groups.values():
            group.take_back()
            if wishes.listing:
                group.adopt()
        self._ledger.groups = {
            name: group.account for name, group in self._groups.items() if group.account != Account()
        }
        self.instances = self._listing()

    @property
    def owing(self) -> bool:
        """Whether a pod may have to be taken back before it starts."""
        return any(account.owed for account in self._ledger.groups.values())

    def patch(self) -> list[dict[str, Any]]:
        """A JSON patch, or nothing. It fails if the spec or the ledger has changed since the snapshot.

        `resourceVersion` would do too, but the operator's status updates move it with every pod.
        """
        metadata = self._snapshot.cluster.metadata
        changes = dict(self._spec_changes())
        if self._ledger != read_ledger(metadata):
            changes["/metadata/annotations"] = {
                **(metadata.annotations or {}),
                ANNOTATION: packed(self._ledger),
            }
        read = {"uid": metadata.uid, "generation": metadata.generation, "annotations": metadata.annotations}
        tests = [{"op": "test", "path": f"/metadata/{key}", "value": value} for key, value in read.items()]
        adds = [{"op": "add", "path": path, "value": value} for path, value in changes.items()]
        return tests + adds if adds else []

    def _open_groups(self) -> dict[str, Group]:
        """In the operator's order, and then the groups that were deleted from under their pods."""
        pods: dict[str, list[Pod]] = defaultdict(list)
        for pod in self._snapshot.pods:
            pods[pod.group].append(pod)
        specs = {spec.group_name: spec for spec in self._snapshot.cluster.spec.worker_group_specs}
        named = ScaleStrategy(workers_to_delete=[name for spec in specs.values() for name in spec.to_delete])
        for name in sorted({*pods, *self._ledger.groups} - specs.keys()):
            specs[name] = WorkerGroup(group_name=name, max_replicas=0, suspend=True, scale_strategy=named)
        return {
            name: Group(spec, self._ledger.groups.get(name, Account()), pods[name], self._snapshot)
            for name, spec in specs.items()
        }

    def _add(self, attempt: Attempt) -> None:
        replicas = [replica for group in self._groups.values() for replica in group.account.replicas]
        known = {each.attempt for each in replicas} | {each.attempt for each in self._ledger.ended}
        if attempt.node_type in self._groups and attempt.id not in known:
            self._groups[attempt.node_type].add(attempt, MAX_PODS - sum(len(each.hosts) for each in replicas))

    def _spec_changes(self) -> Iterator[tuple[str, object]]:
        specs = self._snapshot.cluster.spec.worker_group_specs
        groups = dict(self._groups)
        listed = [groups.pop(spec.group_name) for spec in specs]
        # The operator leaves a deleted group's pods alone, but deletes any that a plain group names.
        orphans = {name for group in groups.values() for name in group.doomed}
        host = next((spec for spec in specs if spec.hosts == 1 and not spec.suspend), None)
        for index, (spec, group) in enumerate(zip(specs, listed, strict=True)):
            path = f"/spec/workerGroupSpecs/{index}"
            if spec.within_bounds(group.count) != spec.within_bounds(spec.replicas):
                yield f"{path}/replicas", spec.within_bounds(group.count)
            doomed = group.doomed | orphans if spec is host else group.doomed
            if doomed != set(spec.to_delete):
                yield f"{path}/scaleStrategy", {"workersToDelete": sorted(doomed)}

    def _listing(self) -> list[Instance]:
        instances = {instance.id: instance for instance in self._ledger.ended}
        blamed = next((group for group in self._groups.values() if group.short), None)
        for group in self._groups.values():
            for replica in group.account.replicas:
                failure = self._failure(next(filter(None, self._troubles(group, replica, blamed)), None))
                for host in replica.hosts:
                    pod = group.pods.get(host.pod)
                    instances[host.id] = replace(
                        _instance(group, replica, host),
                        state="gone" if host.released else "running" if pod and pod.started else "pending",
                        address=pod.status.address if pod else "",
                        failure=None if host.released else failure,
                    )
        return list(instances.values())

    def _troubles(self, group: Group, replica: Replica, blamed: Group | None) -> Iterator[Trouble | None]:
        """One host that cannot start fails its whole replica."""
        if replica.asked_s is not None:
            refused = refusal(self._snapshot.cluster) if group is blamed else None
            yield why_not_created(refused, self._snapshot.now_s - replica.asked_s, self._timeout_s)
        else:
            for host in replica.hosts:
                yield why_not_started(group.pods[host.pod], self._snapshot, self._timeout_s)

    def _ended(self, group: Group, replica: Replica, host: Host) -> Instance:
        pod = None if host.released else group.pods.get(host.pod)
        return replace(
            _instance(group, replica, host),
            state="gone",
            failure=self._failure(why_ended(pod) if pod else None),
        )

    def _failure(self, trouble: Trouble | None) -> Failure | None:
        return trouble and Failure(kind=trouble.kind, code=trouble.code, note=self._note(trouble.text))


def _instance(group: Group, replica: Replica, host: Host) -> Instance:
    ours = host.id != host.pod
    return Instance(
        id=host.id,
        node_type=group.spec.group_name,
        node=host.id if ours else "",
        attempt=replica.attempt if ours else "",
        name=host.pod,
        group=replica.name,
    )
