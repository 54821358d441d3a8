import json

from tests.support import until


def test_an_approval_shows_the_command_that_answers_it_and_takes_an_edited_payload(desk):
    done = desk.swarm(*desk.order("ask"))
    assert done.returncode == 3
    assert '{"cents": 500}' in done.stdout
    assert "swarm approve r a1" in done.stdout
    assert "swarm approve r a1" in desk.swarm("list").stdout
    assert "cents" in desk.json("approve", "r", "--payload", '{"cents": "many"}', exits=2)["error"]
    state = desk.json("approve", "r", "--payload", '{"cents": 9}', "--note", "less", env={"LOGNAME": "ada"})
    assert state["status"] == "queued"
    assert "final" in desk.json("reject", "r", "a1", exits=2)["error"]
    assert desk.json("resume")["result"] == "True 9 ada less"


def test_a_rejection_reaches_the_agent(desk):
    desk.json(*desk.order("ask"), exits=3)
    desk.json("reject", "r", "--by", "bo")
    assert desk.json("resume")["result"] == "False 500 bo None"


def test_a_doubt_shows_what_to_look_up_and_a_result_settles_it(desk):
    [doubt] = desk.json(*desk.order("pay"), exits=3)["doubts"]
    shown = desk.swarm("inspect").stdout
    assert 'charge("ada", cents=500)' in shown
    assert doubt["idempotency_key"] in shown
    assert "--retry" in desk.json("resolve", "r", exits=2)["error"]
    desk.json("resolve", "r", "--result", '"found"')
    assert desk.json("resume")["result"] == "found"
    assert desk.lines("log") == ["charge"]


def test_mail_is_delivered_or_shown_as_set_aside(desk):
    assert desk.json(*desk.order("idle"), exits=3)["reason"] == "idle"
    desk.json("send", "r", "supervisor", '"no number"')
    assert "set aside mail to supervisor" in desk.swarm("resume").stdout
    desk.json("send", "r", "supervisor", "-1", "--key", "k")
    assert desk.json("resume")["result"] == -1


def test_a_cancel_is_pending_while_steps_finish_and_the_driver_exits_4(desk):
    process = desk.spawn(*desk.order("linger"), "--json", "--budget", 1)
    until(lambda: desk.lines("log"))
    until(lambda: "$0.50 against the budget" in desk.swarm("inspect").stdout)
    shown = desk.swarm("cancel", "r", "--by", "ops", "--reason", "wrong input").stdout
    assert "running, with a cancel pending" in shown
    assert "wrong input" in shown
    desk.json("cancel", "r", "--now")
    assert json.loads(process.communicate()[0])["status"] == "cancelled"
    assert process.returncode == 4
    assert "clerk/0's call of linger" in desk.swarm("inspect").stdout


def test_a_run_whose_owner_died_with_a_cancel_pending_resumes_without_its_app(desk):
    process = desk.spawn(*desk.order("linger"))
    until(lambda: desk.lines("log"))
    desk.json("cancel", "r")
    process.kill()
    process.wait()
    (desk.path / "desk.py").unlink()
    assert desk.json("resume", exits=4)["status"] == "cancelled"
