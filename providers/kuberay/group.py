"""One worker group's bookkeeping: from its ledger and its pods to `replicas` and `workersToDelete`.

A *spare* is a replica's worth of pods that the ledger lacks: the operator made it for a launch, or in
place of one that ended. A *vacancy* is a replica that the operator counts and has not made yet.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Final

from tidegate.events import Attempt
from tidegate.providers.kuberay.ledger import Account, Host, Replica
from tidegate.providers.kuberay.objects import Pod, Snapshot, WorkerGroup
from tidegate.providers.kuberay.trouble import REFUSED_PATIENCE_S, refusal

CLAIM_S: Final = 5
"""How long a spare or a vacancy is held for a launch, which then need not raise `replicas`."""
OPERATOR_PATIENCE_S: Final = 60
"""A vacancy this old is not about to be filled."""
REJOIN_S: Final = 30
"""From a container's restart until its new raylet is surely in the log."""


class Group:
    """Works on the account, `count` and `doomed`, and on nothing outside."""

    def __init__(self, spec: WorkerGroup, account: Account, pods: Sequence[Pod], snapshot: Snapshot) -> None:
        self.spec, self.account, self._snapshot = spec, account, snapshot
        self.pods = {pod.name: pod for pod in pods}
        self.count = spec.within_bounds(spec.replicas)
        """The replicas that the operator is to keep."""
        self.doomed = {name for name in spec.to_delete if name in self.pods}
        """A name stays in `workersToDelete` until its pod is gone, or the operator would count it again."""
        self.ended: list[tuple[Replica, Host]] = []
        self._spares: list[list[Pod]] = []
        self._ending = {pod.name for pod in pods if pod.ending}

    def observe(self, leaving: Collection[str]) -> None:
        """Forget the hosts whose pods have ended, and give new pods to the replicas that wait for some."""
        live = self.pods.keys() - self._ending - self.doomed
        for replica in self._made():
            lost = [host for host in replica.hosts if host.pod not in live]
            self.ended += [(replica, host) for host in lost]
            replica.hosts = [host for host in replica.hosts if host.pod in live]
            if not replica.hosts:
                claim_s = 0 if any(host.among(leaving) for host in lost) else CLAIM_S
                self._owe(self._snapshot.now_s + claim_s)
        self.account.replicas = [replica for replica in self.account.replicas if replica.hosts]
        owned = {host.pod for replica in self.account.replicas for host in replica.hosts}
        self._gather([self.pods[name] for name in live - owned])
        self._bind()
        # If someone else has lowered `replicas`, it is put back to cover all that may hold work.
        working = len(self._made()) + sum(map(_started, self._spares))
        self.count = max(self.count, len(self.account.replicas), working)

    def release(self, leaving: Collection[str]) -> list[Host]:
        """Give hosts back, by id or pod. Returns those that stay, as their Ray may have new work."""
        for spare in [spare for spare in self._spares if any(pod.name in leaving for pod in spare)]:
            self._adopt(spare)
        kept, spared = [], []
        others_stay = any(not host.among(leaving) for replica in self._made() for host in replica.hosts)
        for replica in self.account.replicas:
            hosts = [host for host in replica.hosts if host.among(leaving)]
            if any(self._rejoining(host) for host in hosts):
                spared += hosts
            else:
                for host in hosts:
                    host.released = True
            if not all(host.released for host in replica.hosts):
                kept.append(replica)
                continue
            self.ended += [(replica, host) for host in replica.hosts]
            pods = [host.pod for host in replica.hosts if host.pod]
            if pods and not (others_stay and self._may_be_replaced_meanwhile(replica)):
                self._lower(pods)
            else:
                self.doomed.update(pods)
                self._owe(self._snapshot.now_s if replica.asked_s is None else replica.asked_s)
        self.account.replicas = kept
        return spared

    def add(self, attempt: Attempt, most_hosts: int) -> None:
        """Take as many whole replicas as the limits allow. Spares and vacancies are used up first."""
        size, replicas = self.spec.hosts, self.account.replicas
        room = 0 if self._suspended else self.spec.max_replicas - len(replicas)
        for number in range(min(room, min(len(attempt.nodes), most_hosts) // size)):
            nodes = attempt.nodes[number * size : (number + 1) * size]
            name = nodes[0] if size > 1 else ""
            replicas.append(Replica([Host(node) for node in nodes], attempt.id, name, self._snapshot.now_s))
            del self.account.owed[:1]
        self.count = max(self.count, len(replicas))
        self._bind()

    def take_back(self) -> None:
        """Lower the count for replicas that have ended, unless Ray already runs on their successors."""
        for spare in self._spares[self.count - len(self._made()) :]:
            self._spares.remove(spare)
            self.doomed.update(pod.name for pod in spare)
        unclaimed = self._unclaimed()
        free = self.count - max(len(self.account.replicas) + sum(map(_started, unclaimed)), self._least)
        owed, self.account.owed = self.account.owed[: max(0, free)], []
        for due_s in owed:
            idle = unclaimed[-1] if unclaimed and not _started(unclaimed[-1]) else []
            whole = len(idle) == self.spec.hosts
            if due_s > self._snapshot.now_s or not (whole or self._may_lower_blindly(due_s)):
                self.account.owed.append(due_s)
                continue
            if idle:
                self._spares.remove(unclaimed.pop())
            self._lower([pod.name for pod in idle])

    def adopt(self) -> None:
        """Enter the spares that no launch has claimed."""
        unclaimed = self._unclaimed()
        for spare in unclaimed[: max(0, len(unclaimed) - len(self.account.owed))]:
            if _started(spare) or self._snapshot.age_s(spare[0].metadata.creation_timestamp) >= CLAIM_S:
                self._adopt(spare)

    @property
    def short(self) -> bool:
        """Whether the operator has pods to make."""
        wanted = self.spec.within_bounds(self.spec.replicas) * self.spec.hosts
        return not self._suspended and len(self.pods.keys() - self.spec.to_delete) < wanted

    @property
    def _suspended(self) -> bool:
        return self.spec.suspend or self._snapshot.cluster.spec.suspend

    @property
    def _least(self) -> int:
        return self.spec.within_bounds(0)

    def _made(self) -> list[Replica]:
        return [replica for replica in self.account.replicas if replica.asked_s is None]

    def _unclaimed(self) -> list[list[Pod]]:
        """A replica that waits may have some of its pods already."""
        return self._spares[len(self.account.replicas) - len(self._made()) :]

    def _gather(self, loose: list[Pod]) -> None:
        """Fill the holes in replicas that lost a host. The rest are spares, the furthest along first."""
        size = self.spec.hosts
        kin: dict[str, list[Pod]] = defaultdict(list)
        for pod in sorted(loose, key=lambda pod: (pod.metadata.creation_timestamp, pod.name)):
            kin[pod.replica].append(pod)
        for replica in self._made():
            pods = kin[self.pods[replica.hosts[0].pod].replica]
            while pods and len(replica.hosts) < size:
                name = pods.pop(0).name
                replica.hosts.append(Host(name, name))
        self._spares = [pods[at : at + size] for pods in kin.values() for at in range(0, len(pods), size)]
        self._spares.sort(key=lambda spare: (not _started(spare), -len(spare)))

    def _bind(self) -> None:
        whole = [spare for spare in self._spares if len(spare) == self.spec.hosts]
        waiting = [replica for replica in self.account.replicas if replica.asked_s is not None]
        for replica, spare in zip(waiting, whole, strict=False):
            self._spares.remove(spare)
            replica.asked_s = None
            replica.hosts = replica.hosts[: len(spare)]
            for host, pod in zip(replica.hosts, spare, strict=False):
                host.pod = pod.name

    def _adopt(self, spare: list[Pod]) -> None:
        self._spares.remove(spare)
        name = spare[0].name if self.spec.hosts > 1 else ""
        self.account.replicas.append(Replica([Host(pod.name, pod.name) for pod in spare], name=name))

    def _owe(self, due_s: int) -> None:
        """For a replica that never had pods, this dates from when it was asked for."""
        self.account.owed = sorted([*self.account.owed, due_s])

    def _lower(self, pods: list[str]) -> None:
        """The operator counts a terminating pod unless it is named, and would find one too many."""
        self.count -= 1
        self.doomed.update(pods, self._ending)
        self._ending.clear()

    def _may_lower_blindly(self, due_s: int) -> bool:
        """With no pod to name, one that the operator makes meanwhile would have it delete any of them.

        A refusal alone proves nothing: it may be another group's, or older than the vacancy.
        """
        cluster = self._snapshot.cluster
        patience_s = REFUSED_PATIENCE_S if refusal(cluster) else OPERATOR_PATIENCE_S
        overdue = self._snapshot.now_s - due_s >= patience_s
        return cluster.spec.enable_in_tree_autoscaling or self._suspended or overdue

    def _may_be_replaced_meanwhile(self, replica: Replica) -> bool:
        """A drained pod that cannot restart is about to end, so the count is lowered with its successor.

        Not so for an adopted pod: it may be a successor that started too soon, and so might the next.
        """
        pod = self.pods[replica.hosts[0].pod]
        picks = not self._snapshot.cluster.spec.enable_in_tree_autoscaling
        return picks and pod.spec.restart_policy == "Never" and pod.started and bool(replica.attempt)

    def _rejoining(self, host: Host) -> bool:
        pod = self.pods.get(host.pod)
        running = pod.ray.state.running if pod and pod.ray.restart_count else None
        return running is not None and self._snapshot.age_s(running.started_at) < REJOIN_S


def _started(spare: list[Pod]) -> bool:
    return any(pod.started for pod in spare)
