import subprocess

import pytest

from muster.agent.fleet import timing, watchdog


class NeverEnded(Exception):
    pass


def seconds_until_it_ends(monkeypatch, beat, job_until=0):
    """With a heartbeat given as a function of time. Also counts what was read while the job ran."""
    now, reads = 0, []

    def sleep(seconds):
        nonlocal now
        now += seconds
        if now > 86400:
            raise NeverEnded

    monkeypatch.setattr(watchdog.time, "sleep", sleep)
    monkeypatch.setattr(watchdog, "find_task", lambda: 42 if now < job_until else None)
    monkeypatch.setattr(watchdog, "await_exit", lambda pid: sleep(job_until - now))
    monkeypatch.setattr(watchdog, "read_heartbeat", lambda: reads.append(now) or beat(now))
    watchdog.await_abandonment()
    assert min(reads) > job_until
    return now


def test_an_idle_node_outlasts_an_outage_of_twenty_minutes(monkeypatch):
    with pytest.raises(NeverEnded):
        seconds_until_it_ends(monkeypatch, lambda now: None if 1000 < now < 2200 else b"%d" % now)


@pytest.mark.parametrize("afterwards", [None, b"1000"], ids=["unreadable", "unchanging"])
def test_an_idle_node_ends_when_the_heartbeat_stops_for_good(monkeypatch, afterwards):
    ended = seconds_until_it_ends(monkeypatch, lambda now: b"%d" % now if now < 1000 else afterwards)
    assert timing.HEAD_GONE - timing.WATCH <= ended - 1000 <= timing.HEAD_GONE + timing.WATCH


def test_a_node_with_a_job_reads_nothing_and_ends_only_after_it(monkeypatch):
    assert seconds_until_it_ends(monkeypatch, lambda now: None, job_until=50_000) == 50_000 + timing.HEAD_GONE


@pytest.mark.parametrize(
    ("step", "child", "found"),
    [("[7.batch]", "S", 11), ("[7.0]", "D", 11), ("[7.extern]", "S", None), ("[7.batch]", "Z", None)],
)
def test_a_job_is_a_living_child_of_a_slurmstepd(tmp_path, step, child, found):
    for pid, stat, command in [
        (1, "(systemd) S 0", "/sbin/init"),
        (10, "(slurmstepd) S 1", f"slurmstepd: {step}"),
        (11, f"(odd) name) {child} 10", "odd"),
    ]:
        (tmp_path / str(pid)).mkdir()
        (tmp_path / str(pid) / "stat").write_text(f"{pid} {stat} 0 0")
        (tmp_path / str(pid) / "cmdline").write_text(command)
    assert watchdog.find_task(tmp_path) == found


def test_it_sleeps_until_the_process_exits():
    process = subprocess.Popen(["sleep", "0.2"])
    watchdog.await_exit(process.pid)
    assert process.poll() == 0


def test_a_heartbeat_that_hangs_is_no_heartbeat(tmp_path, monkeypatch):
    monkeypatch.setattr(timing, "NFS_TIMEOUT", 0.1)
    subprocess.run(["mkfifo", tmp_path / "hangs"], check=True)
    assert watchdog.read_heartbeat(tmp_path / "hangs") is None
    assert watchdog.read_heartbeat(tmp_path / "absent") is None
