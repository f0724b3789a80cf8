"""Pools, offers, and what OpenStack's accelerator API stores."""

import sqlalchemy as sa
from alembic import op

revision = "0004"
down_revision = "0003"

_TABLES = (
    "pools",
    "memberships",
    "providers",
    "offers",
    "pins",
    "device_profiles",
    "requests",
    "attributes",
    "imports",
    "images",
)


def upgrade() -> None:
    for table in _TABLES:
        op.create_table(
            table,
            sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True),
            *(sa.Column(name, sa.Text, nullable=False) for name in ("name", "body")),
            sa.UniqueConstraint("name", name=f"{table}_name"),
        )
