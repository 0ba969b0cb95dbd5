"""Seeded clusters and pods that use every kind of constraint, from small pools so that they collide."""

import random

from tests.support.kube_objects import container, node, pod

HOST, ZONE, OLD_ZONE = (
    "kubernetes.io/hostname",
    "topology.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/zone",
)
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
CORDON = "node.kubernetes.io/unschedulable"
STORAGE = "/apis/storage.k8s.io/v1"
NAMESPACES = {"shop": {"tier": "front"}, "lab": {"tier": "back"}}
ZONES, APPS, EFFECTS = (
    ["a", "b", "c"],
    ["web", "db", "log", "etl", "ml"],
    ["NoSchedule", "NoExecute", "PreferNoSchedule"],
)
DRIVER, TRACKED_DRIVER, EBS = "disks.example.com", "tracked.example.com", "ebs.csi.aws.com"


def on_nodes(key, *values):
    return {"required": {"nodeSelectorTerms": [{"matchExpressions": [expression(key, "In", *values)]}]}}


def expression(key, operator, *values):
    return {"key": key, "operator": operator, "values": list(values)}


def storage_class(name, provisioner, mode="WaitForFirstConsumer", **fields):
    return {"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": mode, **fields}


def volume(name, gibibytes=1, labels=None, **spec):
    if not spec.keys() & {"csi", "awsElasticBlockStore"}:
        spec["hostPath"] = {"path": f"/{name}"}
    spec = {"capacity": {"storage": f"{gibibytes}Gi"}, "accessModes": ["ReadWriteOnce"], **spec}
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec}


def claim(name, gibibytes=1, **spec):
    annotations = {"pv.kubernetes.io/bind-completed": "yes"} if "volumeName" in spec else {}
    spec = {
        "accessModes": ["ReadWriteOnce"],
        "resources": {"requests": {"storage": f"{gibibytes}Gi"}},
        **spec,
    }
    return {"metadata": {"name": name, "annotations": annotations}, "spec": spec}


def mounting(*claims):
    return [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]


class RandomCluster(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.names = [f"n{index}" for index in range(9)]
        self.claims = {namespace: ["missing"] for namespace in NAMESPACES}
        self.unbound = {}  # The class of each claim that waits for its first pod.
        self.shareable = set()  # Those of them that several placed pods may use.
        self._placed_claims = set()

    def sometimes(self, chance, **makers):
        return {key: make() for key, make in makers.items() if self.random() < chance}

    def several(self, make, most=2):
        return [make() for _ in range(self.randint(1, most))]

    def some(self, pool):
        return self.sample(pool, self.randint(1, 2))

    def node(self, name):
        labels = {
            ZONE: self.choice(ZONES),
            "rack": str(self.randint(1, 4)),
            "disk": self.choice(["ssd", "7"]),
        }
        taints = [
            {"key": self.choice(["gpu", "spot"]), "value": self.choice("xy"), "effect": self.choice(EFFECTS)}
        ]
        taints = taints if self.random() < 0.25 else []
        cordoned = self.random() < 0.12
        if cordoned and self.random() < 0.5:  # The node controller adds this, a little later.
            taints.append({"key": CORDON, "effect": "NoSchedule"})
        return node(
            name,
            cpu=self.randint(2, 6),
            labels={key: value for key, value in labels.items() if self.random() < 0.87},
            taints=taints,
            unschedulable=cordoned,
        )

    def storage(self):
        """Pairs of a collection's path and an object."""
        zonal = [{"matchLabelExpressions": [{"key": ZONE, "values": self.some(ZONES)}]}]
        for each in (
            storage_class("local", "kubernetes.io/no-provisioner"),
            storage_class("zonal", DRIVER, allowedTopologies=zonal),
            storage_class("either", DRIVER, allowedTopologies=zonal),
            storage_class("tracked", TRACKED_DRIVER),
            storage_class("ebs", "kubernetes.io/aws-ebs"),
            storage_class("early", DRIVER, "Immediate"),
        ):
            yield f"{STORAGE}/storageclasses", each
        yield (
            f"{STORAGE}/csidrivers",
            {"metadata": {"name": TRACKED_DRIVER}, "spec": {"storageCapacity": True}},
        )
        for zone in ZONES:
            room = {
                "capacity": f"{self.randint(1, 12)}Gi",
                **self.sometimes(0.4, maximumVolumeSize=lambda: "3Gi"),
            }
            place = {"storageClassName": "tracked", "nodeTopology": {"matchLabels": {ZONE: zone}}}
            yield (
                f"{STORAGE}/namespaces/shop/csistoragecapacities",
                {"metadata": {"name": zone}, **room, **place},
            )
        for name in self.sample(self.names, 7):
            drivers = [
                {"name": driver, "nodeID": name, "allocatable": {"count": self.randint(1, 3)}}
                for driver in self.some([DRIVER, EBS])
            ]
            yield f"{STORAGE}/csinodes", {"metadata": {"name": name}, "spec": {"drivers": drivers}}
        for size in range(1, 13):  # All differ, since kube-scheduler breaks a tie at random.
            yield "/api/v1/persistentvolumes", self._free_volume(size)
        for index in range(24):
            yield from self._claim(f"c{index}", self.choice(list(NAMESPACES)))

    def _free_volume(self, size):
        spec = self.sometimes(0.12, volumeMode=lambda: "Block", accessModes=lambda: ["ReadOnlyMany"])
        spec["nodeAffinity"] = on_nodes(HOST, *self.some(self.names))
        spec["storageClassName"] = self.choice(["local", "local", "local", "either"])
        return volume(f"free{size}", size, {"speed": self.choice("12")}, **spec)

    def _claim(self, name, namespace):
        self.claims[namespace].append(name)
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
        if self.random() < 0.55:
            kind = self.choice(
                ["local", "local", "local", "zonal", "either", "tracked", "tracked", "ebs", "early"]
            )
            spec = self.sometimes(0.2, selector=lambda: {"matchLabels": {"speed": "1"}})
            self.unbound[name] = kind
            if self.random() < 0.6:
                self.shareable.add(name)
            yield path, claim(name, self.randint(1, 8), storageClassName=kind, **spec)
            return
        labels = self.sometimes(0.3, **{self.choice([ZONE, OLD_ZONE]): lambda: "__".join(self.some(ZONES))})
        spec = self.sometimes(0.4, nodeAffinity=lambda: on_nodes(ZONE, *self.some(ZONES)))
        modes = self.sometimes(0.3, accessModes=lambda: ["ReadWriteOncePod"])
        spec |= {
            "csi": {"driver": DRIVER, "volumeHandle": name},
            "claimRef": {"namespace": namespace, "name": name},
        }
        yield "/api/v1/persistentvolumes", volume(name, 1, labels, **spec, **modes)
        yield path, claim(name, volumeName=name, **modes)
        if self.random() < 0.4:
            where = {
                "attacher": DRIVER,
                "nodeName": self.choice(self.names),
                "source": {"persistentVolumeName": name},
            }
            yield f"{STORAGE}/volumeattachments", {"metadata": {"name": name}, "spec": where}

    def pod(self, name, cpu, chance=0.2):
        """Its namespace, and the pod. One with no `cpu` is only for asking about."""
        namespace = self.choice(list(NAMESPACES))
        affinity = self.sometimes(
            chance,
            nodeAffinity=lambda: {REQUIRED: {"nodeSelectorTerms": self.several(self._node_term)}},
            podAffinity=self._pod_affinity,
            podAntiAffinity=self._pod_affinity,
        )
        spec = self.sometimes(chance / 2, nodeSelector=lambda: {ZONE: self.choice(ZONES)})
        spec |= self.sometimes(
            chance * 1.5,
            tolerations=lambda: self.several(self._toleration),
            topologySpreadConstraints=lambda: [self._spread(key) for key in self.some([ZONE, HOST, "rack"])],
            volumes=lambda: self._volumes(namespace, placed=cpu is not None),
        )
        spec |= self.sometimes(chance / 2, initContainers=lambda: [self._helper(cpu)])
        if cpu and self.random() < 0.1:
            spec["resources"] = {"requests": {"cpu": "2"}}
        main = container(cpu=cpu, **self.sometimes(chance, ports=self._ports))
        labels = {"app": self.choice(APPS), **self.sometimes(0.6, version=lambda: self.choice("12"))}
        spec |= {"schedulerName": "default-scheduler", "affinity": affinity, "containers": [main]}
        return namespace, pod(name, labels=labels, **spec)

    def _helper(self, cpu):
        sidecar = self.sometimes(0.5, restartPolicy=lambda: "Always")
        return container("helper", cpu and "700m", ports=self._ports(), **sidecar)

    def _ports(self):
        more = self.sometimes(0.4, protocol=lambda: "UDP")
        more |= self.sometimes(0.6, hostIP=lambda: self.choice(["0.0.0.0", "127.0.0.1", "127.0.0.2"]))
        return [{"containerPort": 80, "hostPort": self.choice([0, 80, 80, 443]), **more}]

    def _volumes(self, namespace, placed):
        if self.random() < 0.75:
            free = [name for name in self.claims[namespace] if not (placed and name in self._placed_claims)]
            claims = self.some(free)
            if placed:
                # So that a pod is either the first user of all its unbound claims, or of none.
                shared = [name for name in claims if name in self.shareable]
                claims = shared[:1] or claims
                self._placed_claims |= self.unbound.keys() & set(claims) - set(shared)
            return mounting(*claims)
        disk, shared = f"d{self.randint(1, 2)}", {"readOnly": self.random() < 0.5}
        sources = [
            {"awsElasticBlockStore": {"volumeID": f"vol-{disk}", **shared}},
            {"gcePersistentDisk": {"pdName": disk, **shared}},
            {
                "iscsi": {
                    "targetPortal": "127.0.0.1",
                    "iqn": f"iqn.2001-04.com.example:{disk}",
                    "lun": 0,
                    **shared,
                }
            },
            {"rbd": {"monitors": self.some(["m1", "m2", "m3"]), "image": "one", **shared}},
        ]
        return [{"name": "direct", **self.choice(sources)}, {"name": "scratch", "emptyDir": {}}]

    def _toleration(self):
        key, effect = self.choice(["gpu", "spot"]), self.sometimes(0.4, effect=lambda: self.choice(EFFECTS))
        exact = {"key": key, "value": self.choice("xy")}
        exists = [{"key": key}, {"key": key}, {"key": CORDON}, {"key": CORDON}, {}]
        return effect | self.choice([exact, exact, *({**each, "operator": "Exists"} for each in exists)])

    def _node_term(self):
        if self.random() < 0.15:
            name = expression("metadata.name", self.choice(["In", "NotIn"]), self.choice(self.names))
            return self.choice([{"matchFields": [name]}, {"matchFields": [name]}, {}])
        tests = [
            expression(ZONE, self.choice(["In", "NotIn"]), *self.some(ZONES)),
            expression("disk", self.choice(["Exists", "DoesNotExist"])),
            expression(self.choice(["rack", "rack", "disk"]), self.choice(["Gt", "Lt"]), self.choice("238")),
        ]
        return {"matchExpressions": self.some(tests)}

    def _selection(self):
        app = {"matchLabels": {"app": self.choice(APPS)}}
        rare = [
            {},
            {"matchExpressions": [expression("app", self.choice(["In", "NotIn"]), *self.some(APPS))]},
            {"matchExpressions": [expression("absent", self.choice(["Exists", "DoesNotExist"]))], **app},
        ]
        if self.random() < 0.04:
            return {}
        selector = self.choice(rare) if self.random() < 0.25 else app
        return {"labelSelector": selector, **self.sometimes(0.2, matchLabelKeys=lambda: ["version"])}

    def _pod_affinity(self):
        def term():
            tiers = [{}, {"matchLabels": {"tier": self.choice(["front", "back"])}}]
            where = self.sometimes(
                0.2, namespaces=lambda: ["lab"], namespaceSelector=lambda: self.choice(tiers)
            )
            return {"topologyKey": self.choice([HOST, HOST, "rack", ZONE]), **self._selection(), **where}

        if self.random() < 0.25:
            return {PREFERRED: [{"weight": self.randint(1, 100), "podAffinityTerm": term()}]}
        return {REQUIRED: self.several(term)}

    def _spread(self, key):
        required = self.random() < 0.85
        return {
            "topologyKey": key,
            "maxSkew": self.choice([1, 1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule" if required else "ScheduleAnyway",
            **self._selection(),
            **self.sometimes(0.3 * required, minDomains=lambda: self.randint(2, 5)),
            **self.sometimes(0.35, nodeAffinityPolicy=lambda: "Ignore", nodeTaintsPolicy=lambda: "Honor"),
        }
