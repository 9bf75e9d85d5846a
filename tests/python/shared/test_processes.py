import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest
from support import IS_LINUX, IS_QEMU, need, needs_shared_place, run_python

pytestmark = needs_shared_place

SCENARIOS = Path(__file__).parent / "scenarios"
METHODS = "fork", "spawn", "forkserver"

WITH_EVERY_METHOD = [
    "sharing:both_sides_see_the_same_bytes",
    "deaths:what_was_sent_outlives_its_sender",
    "deaths:a_sibling_receives_from_the_dead",
    "late_import:workers_come_before_onloan",
    "privileges:workers_of_a_process_that_is_not_dumpable",
    "sharing:grandchildren_use_the_same_store",
]
WITH_FORK = [
    "sharing:every_kind_of_variable_crosses",
    "sharing:a_block_is_reused_only_when_nobody_has_it",
    "sharing:a_queue_keeps_nothing_that_it_has_sent",
    "sharing:a_handle_opens_once",
    "sharing:a_forked_child_keeps_what_it_inherits",
    "sharing:a_childs_release_leaves_the_parents_block_alone",
    "sharing:a_steady_loader_maps_nothing_new",
    "sharing:ten_thousand_variables_need_few_descriptors",
    "sharing:many_handles_can_be_in_transit",
    "sharing:varying_sizes_keep_memory_near_what_is_live",
    "sharing:a_full_store_raises",
    "sharing:offsets_are_reused_under_a_file_size_limit",
    "sharing:workers_need_no_more_blocks_than_are_in_flight",
    "sharing:a_fork_with_no_descriptor_to_spare_is_safe",
    "sharing:closing_all_descriptors_harms_nothing",
    "deaths:a_killed_holder_lets_go",
    "deaths:memory_of_the_dead_goes_back_unasked",
    "deaths:handles_wait_for_a_late_reader",
    "deaths:a_loader_survives_random_kills",
    "privileges:a_family_that_is_not_dumpable",
    "privileges:the_socket_gives_nothing_for_a_wrong_id",
    "privileges:an_unrelated_program_receives_from_one_that_is_not_dumpable",
]


def command_for(scenario, method):
    module, function = scenario.split(":")
    return [sys.executable, "-X", "faulthandler", SCENARIOS / f"{module}.py", function, method]


def run(command, folder):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, cwd=folder)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("scenario", "method"),
    [(scenario, method) for scenario in WITH_EVERY_METHOD for method in METHODS]
    + [(scenario, "fork") for scenario in WITH_FORK],
)
def test_scenario(scenario, method, tmp_path):
    if IS_QEMU and scenario == "deaths:a_loader_survives_random_kills":
        pytest.skip("qemu-user can take minutes for these 10,000 batches")
    run(command_for(scenario, method), tmp_path)


@pytest.mark.skipif(IS_LINUX and os.geteuid() != 0, reason="only root can change user")
@pytest.mark.parametrize(
    "scenario", ["a_family_after_setuid", "a_worker_after_setuid", "another_user_is_refused"]
)
def test_changing_user(scenario, tmp_path):
    run(command_for(f"privileges:{scenario}", "fork"), tmp_path)


@pytest.mark.parametrize(
    ("scenario", "method"),
    [
        ("unread_batches_end_with_the_iterator", "fork"),
        ("unread_batches_end_with_the_iterator", "spawn"),
        ("iterators_that_deliver_nothing_leave_nothing", "fork"),
        ("a_forked_child_cancels_nothing", "fork"),
    ],
)
def test_data_loader(scenario, method, tmp_path):
    need("torch")
    run(command_for(f"data_loader:{scenario}", method), tmp_path)


def test_a_cgroup_limit(tmp_path):
    script = 'mount -t tmpfs none /sys/fs/cgroup && exec "$@"'
    in_private_mounts = ["env", "unshare", "--map-root-user", "--mount", "sh", "-c", script, "sh"]
    if subprocess.run([*in_private_mounts, "true"], capture_output=True).returncode:
        pytest.skip("this user can't make a mount namespace")
    run([*in_private_mounts, *command_for("sharing:a_cgroup_limit_raises", "fork")], tmp_path)


def users_of(store):
    users = set()
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            links = [os.readlink(link) for link in (process / "fd").iterdir()]
            if store in links or store in (process / "maps").read_text():
                users.add(process.name)
    return users


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_nothing_is_left_after_kill_9(method):
    """The file has no name, so it is gone once no process has it."""
    command = command_for("deaths:run_until_killed", method)
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            store = parent.stdout.readline().decode().strip()
            assert store.endswith("(deleted)")
            assert len(users_of(store)) >= 2
        finally:
            os.killpg(parent.pid, signal.SIGKILL)
    deadline = time.monotonic() + 20
    while users_of(store):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_unrelated_program_receives_a_handle_while_the_sender_lives():
    receiver = """
import pickle, sys
try:
    pickle.loads(bytes.fromhex(sys.argv[1]))[0] = 5
except RuntimeError as error:
    print(error)
"""
    late_handle = run_python(f"""
        import subprocess, sys
        from multiprocessing.reduction import ForkingPickler
        variable = ol.zeros(2, place=ol.SharedPlace())
        subprocess.run([sys.executable, "-c", {receiver!r}, ForkingPickler.dumps(variable).hex()])
        assert variable.tolist() == [5, 0]
        print(ForkingPickler.dumps(variable).hex())
    """)
    assert "family has ended" in run([sys.executable, "-c", receiver, late_handle.strip()], None)
