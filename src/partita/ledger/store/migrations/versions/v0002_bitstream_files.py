"""Bitstreams' files, and an index of who programmed what."""

import sqlalchemy as sa
from alembic import op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    op.create_table(
        "files",
        sa.Column("checksum", sa.Text, primary_key=True),
        sa.Column("part", sa.Integer, primary_key=True),
        sa.Column("content", sa.LargeBinary, nullable=False),
    )
    programmed = sa.text("what = 'programmed'")
    op.create_index("history_of_programming", "history", ["id"], sqlite_where=programmed, postgresql_where=programmed)
