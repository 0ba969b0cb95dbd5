"""A queue file as it is written. The reader and the JSON Schema both follow these types."""

from typing import Annotated

from msgspec import Meta, Struct, field

Quantities = Annotated[
    dict[str, str], Meta(description="Such as vcore: 0.5, memory: 1.5Gi, nvidia.com/gpu: 8.")
]
Properties = Annotated[
    dict[str, str], Meta(title="Properties", description="Sorting, priority and preemption.")
]
MaxApplications = Annotated[
    int, Meta(ge=0, description="How many applications may run at once; 0 is no limit.")
]
AclText = Annotated[
    str, Meta(description="'users groups', each a comma list; ' groups'; or '*' for everyone.")
]
Names = Annotated[list[str], Meta(description="Names, or a single regular expression (RE2, unanchored).")]


class Block(Struct, omit_defaults=True, forbid_unknown_fields=True, gc=False):
    pass


class Resources(Block):
    """A guarantee steers sharing and preemption; a maximum is never passed."""

    guaranteed: Quantities = {}
    max: Quantities = {}


class Template(Block):
    """The settings of each leaf that a placement rule creates below this queue."""

    maxapplications: MaxApplications = 0
    properties: Properties = {}
    resources: Resources = field(default_factory=Resources)


class Limit(Block):
    """What each named user or group may use in this queue. User '*' is each other user."""

    limit: Annotated[str, Meta(description="A description.")] = ""
    users: list[str] = []
    groups: list[str] = []
    maxresources: Quantities = {}
    maxapplications: MaxApplications = 0


class Queue(Block):
    """A queue. Applications run in leaves."""

    name: Annotated[str, Meta(description="Up to 64 letters, digits and _ : # / @ -, in any case.")] = ""
    parent: Annotated[bool, Meta(description="Makes it a parent even without children.")] = False
    resources: Resources = field(default_factory=Resources)
    maxapplications: MaxApplications = 0
    properties: Properties = {}
    adminacl: AclText = ""
    submitacl: AclText = ""
    childtemplate: Template = field(default_factory=Template)
    queues: list[Queue] = []
    limits: list[Limit] = []


class Filter(Block):
    """Which users a rule is for."""

    type: Annotated[str, Meta(examples=["allow", "deny"])] = ""
    users: Names = []
    groups: Names = []


class Rule(Block):
    """One way to choose an application's queue. The first rule that gives a usable queue decides."""

    name: Annotated[str, Meta(examples=["provided", "user", "tag", "fixed"])] = ""
    create: Annotated[bool, Meta(description="Creates the queue if it is missing.")] = False
    filter: Filter = field(default_factory=Filter)
    parent: Rule | None = None
    value: Annotated[str, Meta(description="The queue of a fixed rule, or the tag of a tag rule.")] = ""


class Preemption(Block):
    """Whether tasks are evicted to honour guarantees, and after a maximum is lowered."""

    enabled: bool | None = None
    quotapreemptionenabled: bool | None = None


class NodeSortPolicy(Block):
    """Which node is tried first: the least used (fair) or the most used (binpacking)."""

    type: Annotated[str, Meta(examples=["fair", "binpacking"])] = ""
    resourceweights: dict[str, Annotated[float, Meta(ge=0)]] = {}


class GroupResolver(Block):
    """Accepted for compatibility. Groups come with each application."""

    type: str = ""


class Partition(Block):
    """Only the partition named default schedules."""

    name: str = ""
    queues: list[Queue] | None = None
    placementrules: list[Rule] = []
    limits: list[Limit] = []
    preemption: Preemption = field(default_factory=Preemption)
    nodesortpolicy: NodeSortPolicy = field(default_factory=NodeSortPolicy)
    usergroupresolver: GroupResolver = field(default_factory=GroupResolver)


class QueueFile(Block):
    """A Fairfill queue file, in the format of YuniKorn's queues.yaml."""

    partitions: list[Partition] = []
    checksum: Annotated[str, Meta(description="Ignored; it is computed from the text.")] = ""
