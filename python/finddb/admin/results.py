"""The types of the dicts that a `Store` returns, with the fields of `finddb db-admin --json`.

A problem is given by its key, a device by its short name, a config by its text, and a date in
seconds since 1970.
"""

from typing import Any, Literal, TypedDict


class StoredAnswer(TypedDict):
    """A winner among the stored rows. Every field is `None` if there is no winner."""

    solver: str | None
    config: str | None
    time_ms: float | None
    workspace: int | None
    source: str | None
    build: str | None
    """The build of the tool whose file the winner was imported from."""
    checked: bool | None
    uncompared: list[str] | None


class Counts(TypedDict):
    problems: int
    measurements: int
    failures: int


class StoreFile(TypedDict):
    path: str
    bytes: int
    format: int


class ImportedFile(Counts):
    file: str
    date: int | None


class Stats(Counts):
    imported: int
    retracted: int
    bans: int
    pins: int
    devices: dict[str, Counts]
    device_names: dict[str, list[str]]
    toolchains: dict[str, Counts]
    imports: list[ImportedFile]
    operations: dict[str, Counts]
    solvers: dict[str, Counts]
    stores: list[StoreFile]


class Winner(StoredAnswer):
    problem: str
    device: str
    ranking: list[str]
    pinned: bool
    outdated: bool
    date: int | None
    file: str | None
    import_date: int | None


class ShownRow(TypedDict):
    problem: str
    device: str
    toolchain: str
    product: str
    timing: str
    solver: str
    version: str | None
    kernel_options: str | None
    config: str | None
    time_ms: float | None
    spread_ms: float | None
    samples: int
    workspace: int
    registers: int | None
    agprs: int | None
    sgprs: int | None
    shared_memory: int | None
    spill_bytes: int | None
    icache_flush: bool
    rotating: int
    checked: bool
    inconclusive: bool
    uncompared: list[str]
    reference: str | None
    tolerance: list[float] | None
    errors: list[float] | None
    same_bits: bool | None
    time_limit_s: float | None
    failure: str | None
    note: str | None
    store: str
    imported: bool
    file: str | None
    import_date: int | None
    date: int | None
    status: list[str]


class Standing(TypedDict):
    """A solver's candidate, and what keeps it from answering."""

    solver: str
    config: str | None
    time_ms: float | None
    cause: str | None
    message: str | None


class Difference(TypedDict):
    field: str
    asked: str
    stored: str


class Nearest(TypedDict):
    problem: str
    device: str
    differences: list[Difference]


Origin = TypedDict("Origin", {"value": str, "from": str})


class Explanation(StoredAnswer):
    problem: str
    pinned: bool
    range: str | None
    """The declared range whose other sizes give the answer."""
    next_step: str
    solvers: list[Standing]
    passed_over: list[Standing]
    nearest: Nearest | None
    settings: dict[str, Origin]


class Miss(TypedDict):
    """A request for which look-ups have found no stored winner."""

    problem: str
    device: str
    count: int
    workspace_limit: int | None
    deterministic: bool
    date: int | None
    answered: bool
    """Whether a stored result fits the request by now."""
    operation: str
    """`conv`, `gemm`, or the name of a tuned function."""
    fields: dict[str, Any]
    """A tuned function's key, such as `{"x_0": 512, "x_dtype": "float32"}`."""


class ProblemCoverage(StoredAnswer):
    problem: str
    calls: int
    line: str | None
    covered: bool
    status: Literal["covered", "missing", "unusable", "partial", "stale", "untuned"]


class Coverage(TypedDict):
    device: str
    problems: list[ProblemCoverage]
    notes: list[str]


class StaleProblem(TypedDict):
    problem: str
    device: str
    solvers: list[str]
    toolchains: list[str]
    outdated: bool


class Rule(TypedDict):
    """A ban or a pin. `None` stands for every problem, device or config."""

    rule: Literal["ban", "pin"]
    solver: str
    problem: str | None
    device: str | None
    config: str | None
    reason: str
    store: str


class Merged(TypedDict):
    store: str
    measurements: int
    decisions: int
    retracted: int


class Diff(TypedDict):
    problem: str
    device: str
    change: Literal["added", "removed", "slower", "faster", "changed", "same"]
    winner_changed: bool
    ratio: float | None
    old: StoredAnswer | None
    new: StoredAnswer | None


class Comparison(TypedDict):
    """The winners that differ, the worst first, and the figures of the problems with two times."""

    diffs: list[Diff]
    counts: dict[str, int]
    timed: int
    mean_ratio: float | None
    old_ms: float
    new_ms: float


class Detail(TypedDict):
    """One kind of thing that an import or an export has passed over or decided."""

    kind: str
    what: str
    count: int
    lines: list[int]
    examples: list[str]


class Imported(TypedDict):
    file: str
    format: str
    devices: list[str]
    records: int
    entries: int
    added: int
    known: int
    retracted: int
    untuned: int
    repeats: int
    skipped: int
    details: list[Detail]


class Exported(TypedDict):
    file: str
    more_files: list[str]
    format: str
    expected_name: str
    records: int
    entries: int
    left_out: int
    details: list[Detail]


class Synced(TypedDict):
    published: int
    received: int


class Compacted(TypedDict):
    segments_before: int
    segments: int


class Pruned(TypedDict):
    problems: int
    measurements: int
    dry_run: bool


class HistoryEntry(TypedDict):
    id: str
    action: str
    date: int | None
    author: str | None
    problems: int
    measurements: int
    undone: bool


class Reverted(TypedDict):
    problems: int
    revived: int
    retracted: int
    missing: int
    kept: int
    lifted: list[Rule]
    change: HistoryEntry | None


class Vacuumed(TypedDict):
    deleted: int
    shrunk: bool
    bytes_before: int
    bytes: int


class Backup(TypedDict):
    file: str
    bytes: int


class Pack(Backup):
    problems: int
    measurements: int


class Checked(TypedDict):
    store: str
    ok: bool
    findings: list[str]


class Recovered(TypedDict):
    store: str
    measurements: int
    decisions: int
    incomplete: int
    added: int
