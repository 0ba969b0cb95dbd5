"""Which user and group limits an application counts against."""

from fairfill.core.queues import Queue, QueueTree
from fairfill.core.spaces import Account
from fairfill.core.work import App
from fairfill.model.queues import WILDCARD, Limit

_Key = tuple[str, str]  # "user" or "group", and the name.


class Limits:
    def __init__(self, tree: QueueTree) -> None:
        self._tree = tree
        self._by_queue: dict[Queue, dict[_Key, tuple[int, Limit]]] = {}

    def configure(self) -> None:
        """Every application must be detached first."""
        self._by_queue = {
            queue: {
                key: (position, limit)
                for position, (key, limit) in enumerate(
                    ((kind, name), limit)
                    for limit in queue.config.limits
                    for kind, names in (("user", limit.users), ("group", limit.groups))
                    for name in names
                )
            }
            for queue in self._tree.by_path.values()
            if queue.config is not None and queue.config.limits
        }

    def attach(self, app: App) -> None:
        user = ("user", app.record.spec.user)
        app.charged_group = self._choose_group(app)
        accounts = []
        for queue in app.queue.lineage:
            limits = self._by_queue.get(queue, {})
            if found := limits.get(user) or limits.get(("user", WILDCARD)):
                accounts.append(self._account(queue, user, found[1]))
            elif queue is app.queue and queue.policy.half_life:
                # Sharing between users needs each one's use, limited or not. It is always the first account.
                accounts.append(self._account(queue, user, Limit()))
            group = ("group", app.charged_group or "")
            if found := limits.get(group):
                accounts.append(self._account(queue, group, found[1]))
        app.accounts = tuple(accounts)
        app.quotas = (*accounts, *app.queue.lineage)

    def detach(self, app: App) -> None:
        for account in app.accounts:
            account.apps -= 1
            if not account.apps:
                del account.book[account.key]

    def _choose_group(self, app: App) -> str | None:
        for queue in app.queue.lineage:
            if limits := self._by_queue.get(queue):
                named = [(limits["group", name][0], name) for name in app.groups if ("group", name) in limits]
                if named:
                    return min(named)[1]
                if ("group", WILDCARD) in limits:
                    return WILDCARD
        return None

    def _account(self, queue: Queue, key: _Key, limit: Limit) -> Account:
        account = queue.accounts.get(key)
        if account is None:
            label = f"{key[0]} {key[1]} in queue {queue.path}"
            account = queue.accounts[key] = Account(label=label, key=key, book=queue.accounts)
            self._tree.set_quota(account, limit.max, limit.max_apps)
        account.apps += 1
        return account
