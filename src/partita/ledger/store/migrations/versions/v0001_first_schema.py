"""The first schema."""

import sqlalchemy as sa
from alembic import op

revision = "0001"
down_revision = None


def _serial() -> sa.Column[int]:
    return sa.Column("id", sa.BigInteger().with_variant(sa.Integer, "sqlite"), primary_key=True)


def upgrade() -> None:
    op.create_table(
        "head",
        sa.Column("ledger", sa.Text, primary_key=True),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("epoch", sa.BigInteger, nullable=False),
        sa.Column("tag", sa.Text, nullable=False),
    )
    for table, constraint, keys in (
        ("models", "model_digest", ["digest"]),
        ("bitstreams", "bitstream_name", ["name"]),
        ("nodes", "node_name", ["name"]),
        ("devices", "device_on_node", ["node", "device_id"]),
        ("claims", "claim_in_project", ["project", "name"]),
    ):
        columns = [sa.Column(name, sa.Text, nullable=False) for name in (*keys, "body")]
        op.create_table(table, _serial(), *columns, sa.UniqueConstraint(*keys, name=constraint))
    op.create_table(
        "history",
        _serial(),
        sa.Column("revision", sa.BigInteger, nullable=False),
        sa.Column("time", sa.Double, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("who", "what", "why")),
        *(sa.Column(name, sa.Text) for name in ("project", "claim", "claim_id", "node", "device")),
    )
    op.create_index("history_of_claim", "history", ["claim", "id"])
    op.create_index("history_of_node", "history", ["node", "id"])
    op.create_table("silent_nodes", sa.Column("name", sa.Text, primary_key=True))
