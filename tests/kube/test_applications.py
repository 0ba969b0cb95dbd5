"""Which application a pod joins, and what it is told when its labels have no effect."""

import json
import subprocess

from tests.support.kube_objects import eventually, member, node, owner, pod
from tests.support.kube_server import KubeServer, Workloads
from tests.support.queue_files import queue_file
from tests.support.server import FAIRFILL

Y = "yunikorn.apache.org/"
GENERATED = "yunikorn-default-autogen"
GROUPS = json.dumps([{"name": "worker", "minMember": 1, "minResource": {"cpu": 1}}])


def unnamed(name, user, queue="root.a", labels=None, **fields):
    identity = {Y + "user.info": json.dumps({"user": user})}
    return pod(name, labels={"queue": queue, **(labels or {})}, annotations=identity, **fields)


def started(server):
    """The user, queue and started pods of each application."""
    apps = (server.app(app["applicationID"]) for app in server.get("/ws/v1/apps"))
    return {
        app["applicationID"]: (
            app["user"],
            app["queueName"],
            {task["name"].partition("/")[2] for task in app.get("tasks", ()) if task.get("start")},
        )
        for app in apps
    }


def test_pods_that_name_no_application_keep_their_own_user_and_queue_across_a_restart(work, tmp_path):
    work.add_nodes(node("n", cpu=16))
    queues = queue_file("- {name: a}\n- {name: b}")
    with KubeServer(tmp_path, work.cluster.kubeconfig, queues=queues) as server:
        work.create(
            unnamed("ann-1", "ann"),
            unnamed("bob-1", "bob"),
            unnamed("bob-waits", "bob", nodeSelector={"disk": "ssd"}),
            unnamed("ann-elsewhere", "ann", "root.b"),
            unnamed("labelled-by-yunikorn", "cy", labels={"applicationId": GENERATED}),
            member("spark", "driver", "root.b", user="ann", serviceAccountName="spark"),
            member("spark", "executor", user="system:serviceaccount:default:spark"),
        )
        work.until_bound("ann-1", "bob-1", "ann-elsewhere", "labelled-by-yunikorn", "driver", "executor")
        eventually(lambda: sum(len(pods) for _, _, pods in started(server).values()) == 6)
        before = started(server)
        server.kill()

        work.delete("ann-1")
        work.create(unnamed("bob-2", "bob"), unnamed("ann-2", "ann"))
        work.add_nodes(node("fast", labels={"disk": "ssd"}))
        server.start()
        eventually(lambda: sum(len(pods) for _, _, pods in started(server).values()) == 9)
        after = started(server)

    assert after.keys() == before.keys()
    assert after.pop(GENERATED) == ("ann", "root.a", {"ann-1", "ann-2"})
    assert after.pop("spark") == ("ann", "root.b", {"driver", "executor"})
    assert sorted(after.values()) == [
        ("ann", "root.b", {"ann-elsewhere"}),
        ("bob", "root.a", {"bob-1", "bob-2", "bob-waits"}),
        ("cy", "root.a", {"labelled-by-yunikorn"}),
    ]


def test_naming_another_users_application_gains_neither_its_queue_nor_its_bill(scheduler, work):
    work.add_nodes(node("n", cpu=16))
    spark, stranger = (f"system:serviceaccount:default:{name}" for name in ("spark", "stranger"))
    anns = work.create(member("etl", "anns-driver", "root.owner", "ann", serviceAccountName="spark"))
    bobs = work.create(member("etl", "bobs-driver", "root.borrower", "bob", serviceAccountName="spark"))
    work.create(
        member("etl", "anns-executor", user=spark, owners=[owner(anns)]),
        member("etl", "anns-unowned", user=spark),
        member("etl", "anns-unstamped"),
        member("etl", "bobs-executor", user=spark, owners=[owner(bobs)]),
        member("etl", "bobs-forgery", user="bob", owners=[owner(anns)]),
        member("etl", "robot", "root.borrower", stranger),
        member("etl", "cunning", "root.borrower", "spark"),
    )

    def pods_by_user():
        apps = [app for app_id, app in started(scheduler).items() if app_id.startswith("etl")]
        return {(user, queue): pods for user, queue, pods in apps}

    eventually(lambda: sum(map(len, pods_by_user().values())) == 9)
    assert pods_by_user() == {
        ("ann", "root.owner"): {"anns-driver", "anns-executor", "anns-unowned", "anns-unstamped"},
        ("bob", "root.borrower"): {"bobs-driver", "bobs-executor", "bobs-forgery"},
        (stranger, "root.borrower"): {"robot"},
        ("spark", "root.borrower"): {"cunning"},
    }
    assert "so it is in etl-" in eventually(lambda: work.events("bobs-driver").get("ApplicationIdInUse"))


def test_a_corrected_pod_runs_after_several_were_rejected(scheduler, work):
    work.add_nodes(node("n"))
    for name in ("first", "second"):
        work.create(member("again", name, "root..typo"))
        work.until_told(name, "ApplicationRejected")

    work.create(member("again", "corrected", "root.borrower"))
    work.until_bound("corrected")


def test_the_line_break_of_a_yaml_block_is_no_part_of_a_name(scheduler, work):
    work.add_nodes(node("n"))
    work.create(pod("p", annotations={Y + "app-id": "block\n", Y + "queue": " root.borrower\n"}))

    work.until_bound("p")
    assert scheduler.app("block")["queueName"] == "root.borrower"


def test_a_new_cause_of_waiting_draws_a_new_event(scheduler, work):
    work.create(member("moving", "p", "root.two-cores", cpu=2, nodeSelector={"disk": "ssd"}))
    work.until_told("p", "Unschedulable")
    work.add_nodes(node("n"))
    work.create(member("moving", "takes-the-quota", cpu=2))

    message = work.until_told("p", "QueueMaximum")
    eventually(lambda: work.events("p").get("FailedScheduling") == message)


def test_gang_annotations_that_have_no_effect_draw_an_event(scheduler, work):
    work.add_nodes(node("n", cpu=8))
    here = Workloads(work.cluster, "gangs")
    gang = {Y + "task-groups": GROUPS, Y + "task-group-name": "worker"}
    timeout = {Y + "schedulingPolicyParameters": "placeholderTimeoutInSeconds=10m"}
    here.create(
        member("late", "plain"),
        member("late", "too-late", annotations=gang),
        member("misspelt", "misspelt", annotations={**gang, Y + "task-group-name": "wroker"}),
        member("minutes", "minutes", annotations={**gang, **timeout}),
        member("key", "key", annotations={**gang, Y + "task-groups": GROUPS.replace("{", '{"zone": 1, ', 1)}),
        member("sound", "sound", annotations=gang),
    )

    causes = {"too-late": "first pod", "misspelt": "'wroker'", "minutes": "=10m", "key": "groups: zone"}
    for name, cause in causes.items():
        eventually(lambda name=name, cause=cause: cause in here.events(name).get("TaskGroupsError", ""))
    eventually(lambda: "Scheduled" in here.events("sound"))
    assert "TaskGroupsError" not in here.events("sound")


def test_a_corrected_application_is_a_new_run_once_its_old_pods_have_gone(scheduler, work):
    def gang(members):
        groups = [{"name": "w", "minMember": members, "minResource": {"cpu": "1"}}]
        return {Y + "task-groups": json.dumps(groups), Y + "task-group-name": "w"}

    work.add_nodes(node("n"))
    work.create(
        member("regrouped", "big", annotations=gang(5)), member("moved", "p", "root.two-cores", cpu=3)
    )
    work.until_told("big", "Unschedulable")
    work.until_told("p", "QueueMaximum")
    first = scheduler.app("moved")["run"]
    work.delete("big")
    work.delete("p")
    work.create(
        member("regrouped", "small", annotations=gang(1)), member("moved", "p", "root.borrower", cpu=3)
    )

    work.until_bound("small", "p")
    assert scheduler.app("moved")["queueName"] == "root.borrower"
    assert scheduler.app(f"moved?run={first}")["applicationState"] == "Completed"


def test_a_misspelt_key_draws_an_event_with_the_right_one(scheduler, work):
    work.add_nodes(node("n"))
    work.create(member("typo", "typo", annotations={Y + "task-group": GROUPS}))

    assert f"mean the annotation {Y}task-groups?" in eventually(lambda: work.events("typo").get("KeyIgnored"))


def test_a_pod_is_told_when_it_does_not_get_the_queue_that_it_asked_for(scheduler, work):
    work.add_nodes(node("n"))
    work.create(member("strayed", "strayed", "root.two-coers"), member("exact", "exact", "two-cores"))

    said = eventually(lambda: work.events("strayed").get("QueueIgnored"))
    assert "sent to root.default" in said and "root.two-coers does not exist" in said
    assert scheduler.app("strayed")["message"] in said
    eventually(lambda: "Scheduled" in work.events("exact"))
    assert "QueueIgnored" not in work.events("exact") and "message" not in scheduler.app("exact")


def test_a_pod_that_has_copied_a_stand_ins_label_is_scheduled_and_not_deleted(scheduler, work):
    work.add_nodes(node("n"))
    copy = member("copy", "copy")
    copy["metadata"]["labels"]["fairfill.io/stand-in"] = "true"
    work.create(copy)

    work.until_bound("copy")


def test_commands_find_the_server_by_its_state_folder(scheduler, work):
    def run(*arguments):
        command = [FAIRFILL, arguments[0], "--state", scheduler.state, *arguments[1:]]
        return subprocess.run(command, capture_output=True, text=True)

    work.create(member("listed", "p"))
    eventually(lambda: scheduler.app("listed"))

    assert "listed" in run("apps").stdout
    assert "whose work comes as pods" in run("submit", "--", "true").stderr
