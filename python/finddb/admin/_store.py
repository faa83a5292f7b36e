"""A store, with a method for each `db-admin` command."""

import json
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal, cast

from .. import _native
from .._command import installed_script
from .._db import Answer, FindDb, Path, _as_text, default_db
from . import results
from ._tune import Finder, Outcome, tune_functions


@dataclass(frozen=True, kw_only=True)
class Filter:
    """Which rows a call is about. The default takes all of them."""

    device: str | None = None
    toolchain: str | Sequence[str] = ()
    """Names the toolchain in use, by one or more parts of its name. A call takes its rows, but
    `stale` and `prune` take what is out of date under it."""
    operations: Sequence[str] = ()
    solvers: Sequence[str] = ()
    matching: str | None = None
    """Takes the problems whose key contains this text."""


_ALL = Filter()


class Store:
    """The stores of a `FindDb`, or the user store at a path, or else the default stores.

    Calls that only look read all the stores together. Calls that change something change only the
    user store, and look-ups see the change within 100 ms. Every call releases the GIL. A list of
    `problems` holds keys, driver commands, or the paths of files that list problems.
    """

    def __init__(self, db: FindDb | Path | None = None) -> None:
        db = default_db() if db is None else db if isinstance(db, FindDb) else FindDb(db)
        options = _as_text({"device": db._device, "worker": installed_script()}) + db._options
        self._db = db
        self._native = _native.Store(db._path, db._system_stores, options)

    def tune(
        self,
        problems: Iterable[Path | results.Miss],
        *,
        budget: float | None = None,
        functions: Mapping[str, Finder] | None = None,
    ) -> list[Outcome]:
        """Searches each distinct problem that has no finished Search.

        Ctrl-C keeps what was measured, and tuning the same problems again continues from there.

        Args:
            problems: Whatever `finddb tune` takes, and misses. Answered misses are skipped.
            budget: The seconds that the whole run may take. Trials that have begun are finished.
            functions: For the name of each tuned function, a function that makes the arguments from
                a problem's fields and returns what `find` gives for them. The tuned function must
                use this store. These problems are tuned, and listed, after the others.
        """
        if isinstance(problems, str):
            raise TypeError("problems is a list of keys, files or misses")
        start, functions = time.monotonic(), functions or {}
        inputs: list[Path] = []
        calls = []
        for item in problems:
            if isinstance(item, str | PathLike):
                inputs.append(item)
            elif not item["answered"]:
                calls.append((item["problem"], item["count"], item["workspace_limit"]))
        done, left = self._native.tune(inputs, calls, list(functions), budget)
        outcomes = []
        for key, solver, fields, error in done:
            answer = None if fields is None else Answer(problem=key, **fields)
            outcomes.append(Outcome(problem=key, solver=solver, answer=answer, error=error))
        deadline = None if budget is None else start + budget
        outcomes += tune_functions([key for key, _, _ in left], functions, deadline)
        self._db.flush()
        return outcomes

    def misses(self, filter: Filter = _ALL) -> list[results.Miss]:
        """Lists the requests that found no stored winner, the most frequent first."""
        # Handles count their misses in memory until they are flushed.
        self._db.flush()
        misses: list[results.Miss] = self._call("misses", filter=filter)
        for miss in misses:
            miss["operation"], miss["fields"] = _native.Store.split_key(miss["problem"])
        return misses

    def forget_misses(self, filter: Filter = _ALL, *, all: bool = False) -> int:
        """Takes the answered misses off the list, or with `all` every miss, and counts them."""
        return cast(int, self._call("forget_misses", filter=filter, all=all))

    def stats(self, filter: Filter = _ALL) -> results.Stats:
        """Counts problems, measurements and failures by device, operation and solver."""
        return cast(results.Stats, self._call("stats", filter=filter))

    def winners(self, filter: Filter = _ALL) -> list[results.Winner]:
        """Lists each problem's winner on each device, as `db-admin list` does."""
        return cast(list[results.Winner], self._call("list", filter=filter))

    def show(
        self, problems: Sequence[Path], filter: Filter = _ALL, *, all: bool = False
    ) -> list[results.ShownRow]:
        """Lists each candidate of the problems. `all` adds the candidates' other measurements."""
        return cast(
            list[results.ShownRow], self._call("show", problems=problems, filter=filter, all=all)
        )

    def explain(self, problems: Sequence[Path]) -> list[results.Explanation]:
        """Says what a look-up would answer under the `FindDb`'s settings, and why."""
        return cast(list[results.Explanation], self._call("explain", problems=problems))

    def report(self, file: Path, filter: Filter = _ALL, *, top: int = 200) -> None:
        """Writes an HTML page that details the `top` problems with the largest gains."""
        self._call("report", file=file, filter=filter, top=top)

    def coverage(
        self,
        problems: Sequence[Path],
        *,
        fresh: bool = False,
        tuned: int | None = None,
        tool: str | None = None,
    ) -> results.Coverage:
        """Says which problems have an answer.

        With `fresh`, the answer must be from this toolchain. With `tuned`, it must be from a
        finished Search of at least that many candidates. With a `tool`, such as `miopen-driver`,
        each gap gets the `line` by which that tool tunes it.
        """
        return cast(
            results.Coverage,
            self._call("coverage", problems=problems, fresh=fresh, tuned=tuned, tool=tool),
        )

    def stale(self, filter: Filter = _ALL) -> list[results.StaleProblem]:
        """Lists the problems whose rows are from another toolchain or version of their solver."""
        return cast(list[results.StaleProblem], self._call("stale", filter=filter))

    def rules(self, filter: Filter = _ALL) -> list[results.Rule]:
        """Lists the bans and pins."""
        return cast(list[results.Rule], self._call("rules", filter=filter))

    def ban(
        self,
        solver: str,
        *,
        config: str | None = None,
        problems: Sequence[Path] | None = None,
        device: str | None = None,
        reason: str = "",
        force: bool = False,
    ) -> list[results.Rule]:
        """Keeps a solver or a config from answering. `force` accepts one that no store has seen."""
        return cast(
            list[results.Rule],
            self._call(
                "ban",
                solver=solver,
                config=config,
                problems=problems,
                device=device,
                reason=reason,
                force=force,
                narrower=False,
            ),
        )

    def pin(
        self,
        solver: str,
        *,
        config: str | None = None,
        problems: Sequence[Path] | None = None,
        device: str | None = None,
        reason: str = "",
        force: bool = False,
    ) -> list[results.Rule]:
        """Makes a solver or a config the answer. `force` accepts one that no store has seen."""
        return cast(
            list[results.Rule],
            self._call(
                "pin",
                solver=solver,
                config=config,
                problems=problems,
                device=device,
                reason=reason,
                force=force,
                narrower=False,
            ),
        )

    def preview(
        self,
        rule: Literal["ban", "pin"],
        solver: str,
        *,
        config: str | None = None,
        problems: Sequence[Path] | None = None,
        device: str | None = None,
    ) -> results.Comparison:
        """Lists the stored winners that a ban or a pin would change, and changes nothing."""
        scope = {"solver": solver, "config": config, "problems": problems, "device": device}
        return cast(results.Comparison, self._call("preview", rule=rule, **scope))

    def unban(
        self,
        solver: str,
        *,
        config: str | None = None,
        problems: Sequence[Path] | None = None,
        device: str | None = None,
        narrower: bool = False,
    ) -> list[results.Rule]:
        """Lifts the bans that were made with this scope, and with `narrower` those within it."""
        return cast(
            list[results.Rule],
            self._call(
                "unban",
                solver=solver,
                config=config,
                problems=problems,
                device=device,
                narrower=narrower,
                reason="",
                force=False,
            ),
        )

    def unpin(
        self,
        solver: str,
        *,
        config: str | None = None,
        problems: Sequence[Path] | None = None,
        device: str | None = None,
        narrower: bool = False,
    ) -> list[results.Rule]:
        """Lifts the pins that were made with this scope, and with `narrower` those within it."""
        return cast(
            list[results.Rule],
            self._call(
                "unpin",
                solver=solver,
                config=config,
                problems=problems,
                device=device,
                narrower=narrower,
                reason="",
                force=False,
            ),
        )

    def merge(self, stores: Sequence[Path]) -> list[results.Merged]:
        """Adds the rows of other stores or shared directories, which are only read."""
        return cast(list[results.Merged], self._call("merge", stores=stores))

    def digest(self, stores: Sequence[Path] = (), filter: Filter = _ALL) -> list[str]:
        """Hashes the content of each given store, or else of the user store."""
        return cast(list[str], self._call("digest", stores=stores, filter=filter))

    def diff(
        self,
        old: Path | None = None,
        new: Path | None = None,
        filter: Filter = _ALL,
        *,
        devices: tuple[str, str] | None = None,
        toolchains: tuple[str, str] | None = None,
        threshold: float = 5.0,
    ) -> results.Comparison:
        """Compares the winners of two stores, two `devices` or two `toolchains`, the old first.

        With only `old`, the new store is the user store. A time must change by more than
        `threshold` percent to count as slower or faster.
        """
        sides = {"devices": devices or (None, None), "toolchains": toolchains or (None, None)}
        return cast(
            results.Comparison,
            self._call("diff", stores=(old, new), filter=filter, threshold=threshold, **sides),
        )

    def import_(
        self,
        files: Sequence[Path],
        *,
        format: str | None = None,
        device: str | None = None,
        problem: str | None = None,
        solver: str | None = None,
        skip_bad_lines: bool = False,
    ) -> list[results.Imported]:
        """Imports other tools' tuning files, either all of them or none."""
        return cast(
            list[results.Imported],
            self._call(
                "import",
                files=files,
                format=format,
                device=device,
                problem=problem,
                solver=solver,
                skip_bad_lines=skip_bad_lines,
            ),
        )

    def export(
        self,
        format: str,
        to: Path,
        filter: Filter = _ALL,
        *,
        usable_only: bool = False,
        parameters: Sequence[str] = (),
        force: bool = False,
    ) -> results.Exported:
        """Writes the rows to a file, or into a folder under the name that the tool expects."""
        return cast(
            results.Exported,
            self._call(
                "export",
                format=format,
                to=to,
                filter=filter,
                usable_only=usable_only,
                parameters=parameters,
                force=force,
            ),
        )

    def sync(
        self,
    ) -> results.Synced:
        """Publishes new rows in the shared directory, and takes in other nodes' rows."""
        return cast(results.Synced, self._call("sync"))

    def compact(
        self,
    ) -> results.Compacted:
        """Joins the segments of the shared directory into one."""
        return cast(results.Compacted, self._call("compact"))

    def prune(
        self,
        filter: Filter = _ALL,
        *,
        problems: Sequence[Path] | None = None,
        stale: bool = False,
        failures: bool = False,
        losers: bool = False,
        imported: bool = False,
        older_than: float | None = None,
        all: bool = False,
        dry_run: bool = False,
        yes: bool = False,
    ) -> results.Pruned:
        """Retracts the measurements that meet all the conditions. `older_than` is in seconds.

        A shared store needs `yes`, since other nodes lose the rows too.
        """
        return cast(
            results.Pruned,
            self._call(
                "prune",
                filter=filter,
                problems=problems,
                stale=stale,
                failures=failures,
                losers=losers,
                imported=imported,
                older_than=older_than,
                all=all,
                dry_run=dry_run,
                yes=yes,
            ),
        )

    def history(self) -> list[results.HistoryEntry]:
        """Lists the prunes, cleans, restores and undos, oldest first."""
        return cast(list[results.HistoryEntry], self._call("history"))

    def undo(self, id: str | None = None, *, yes: bool = False) -> results.Reverted:
        """Takes back the change with this id, or else the last prune, clean or restore.

        It needs `yes` if other nodes would lose measurements, bans or pins.
        """
        return cast(results.Reverted, self._call("undo", id=id, yes=yes))

    def restore(self, backup: Path, *, yes: bool = False) -> results.Reverted:
        """Makes the user store answer as the backup does. Lifting a ban or a pin needs `yes`.

        So does a shared store.
        """
        return cast(results.Reverted, self._call("restore", backup=backup, yes=yes))

    def vacuum(self, *, keep: float = 30 * 86400, lock_for: float = 5.0) -> results.Vacuumed:
        """Deletes the rows that were retracted more than `keep` seconds ago.

        It also shrinks the file, if that takes at most `lock_for` seconds.
        """
        return cast(results.Vacuumed, self._call("vacuum", keep=keep, lock_for=lock_for))

    def backup(self, file: Path, *, force: bool = False) -> results.Backup:
        """Copies the user store, even while others write to it. `force` replaces the file."""
        return cast(results.Backup, self._call("backup", file=file, force=force))

    def pack(
        self, file: Path, filter: Filter = _ALL, *, no_losers: bool = False, force: bool = False
    ) -> results.Pack:
        """Writes the user store's live rows as a small read-only store, to ship."""
        return cast(
            results.Pack,
            self._call("pack", file=file, filter=filter, no_losers=no_losers, force=force),
        )

    def check(self, stores: Sequence[Path] = ()) -> list[results.Checked]:
        """Looks for damage in the given stores, or else in this one's."""
        return cast(list[results.Checked], self._call("check", stores=stores))

    def recover(self, stores: Sequence[Path] = ()) -> list[results.Recovered]:
        """Merges what can be read of the given damaged stores, or else of the user store."""
        return cast(list[results.Recovered], self._call("recover", stores=stores))

    def _call(self, command: str, **options: object) -> Any:
        for name in ("problems", "stores", "files"):
            if isinstance(options.get(name), str | PathLike):
                raise TypeError(f"{name} is a list: write [{options[name]!r}]")
        return json.loads(self._native.call(command, options))
