import pytest

from support.node_cluster import Machine
from support.peers import wait_until
from support.servers import run_postgres, run_redis


@pytest.fixture(scope="session")
def postgres_server():
    with run_postgres() as server:
        yield server


@pytest.fixture
def postgres(postgres_server):
    yield postgres_server
    postgres_server.drop_databases()


@pytest.fixture
def idle_rig(idle_rig):
    """It waits between steps until it is woken, as a real node does: these tests wait seconds for a silence."""

    def step_until(condition):
        def is_met():
            idle_rig.node.wake.clear()
            idle_rig.node.step()
            met = condition()
            if not met:
                idle_rig.node.wake.wait(0.25)
            return met

        wait_until(is_met)

    idle_rig.step_until = step_until
    return idle_rig


@pytest.fixture
def broker():
    with run_redis() as server:
        yield server


@pytest.fixture
def cluster(idle_rig, postgres, broker, caplog):
    """A started node with no worker yet. It issues a report as soon as it has one."""
    idle_rig.cluster = {"database_url": postgres.new_database(), "broker_url": broker.url, "worker_silence_s": 3}
    yield idle_rig.start(timing={"quiet_s": 0, "wait_s": 0})
    assert "hush" not in str([vars(record) for record in caplog.get_records("call")])


@pytest.fixture
def machine(idle_rig, tmp_path):
    """Starts a worker."""
    machines = []

    def start(**options):
        machines.append(Machine(tmp_path / f"machine-{len(machines)}", idle_rig, **options))
        return machines[-1]

    yield start
    for each in machines:
        each.kill()
        log = each.log.read_text().lower()
        assert "secret" not in log and "hush" not in log
