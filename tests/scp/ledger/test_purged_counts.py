"""How long a series was that 0.3.0 had purged, which only its audit trail and its analyses tell."""

import pytest
from alembic import command, config
from sqlalchemy import MetaData, create_engine

SERIES_UID = "1.2.3"


@pytest.mark.parametrize(
    ("batches", "stacks_by_analysis", "expected"),
    [([8, 8], [[8], [8]], 8), ([5, 3, 8], [[5], [4, 4]], 8), ([1], [[300]], 1), ([2, 1], [[]], 3)],
    ids=["sent twice", "in parts and two stacks", "one file of many frames", "no stack"],
)
def test_an_image_that_came_twice_counts_once(batches, stacks_by_analysis, expected):
    engine = create_engine("sqlite://")
    with engine.begin() as connection:
        settings = config.Config(attributes={"connection": connection})
        settings.set_main_option("script_location", "mmga.scp:ledger")
        command.upgrade(settings, "8")
        metadata = MetaData()
        metadata.reflect(connection)

        def add(name, **values):
            table = metadata.tables[name]
            required = (column for column in table.columns if not (column.nullable or column.primary_key))
            blanks = {column.name: column.type.python_type() for column in required if not column.server_default}
            connection.execute(table.insert().values(blanks | values))

        add("studies", id=1, state="reported", purged_at=1)
        add("series", study_id=1, uid=SERIES_UID)
        for count in batches:
            add("events", study_id=1, action="received", detail=f"{count} instances of series {SERIES_UID}")
        for stacks in stacks_by_analysis:
            add("analyses", study_id=1, series=[{"series_uid": SERIES_UID, "slices": slices} for slices in stacks])

        command.upgrade(settings, "9")

        assert connection.exec_driver_sql("SELECT purged_count FROM series").scalar_one() == expected
    engine.dispose()
