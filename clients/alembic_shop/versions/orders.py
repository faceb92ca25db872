"""Orders, a credit for each customer, and longer names."""

import sqlalchemy as sa
from alembic import op

revision = "orders"
down_revision = "customers"

state = sa.Enum("open", "sent", name="state")


def upgrade():
    op.add_column("customer", sa.Column("credit", sa.Numeric(8, 2), server_default="0"))
    op.alter_column("customer", "username", type_=sa.String(150))
    op.create_table(
        "orders",
        sa.Column("id", sa.BigInteger, sa.Identity(), primary_key=True),
        sa.Column(
            "address_id", sa.Integer, sa.ForeignKey("address.id"), nullable=False
        ),
        sa.Column("state", state, nullable=False),
    )


def downgrade():
    op.drop_table("orders")
    state.drop(op.get_bind())
    op.alter_column("customer", "username", type_=sa.String(30))
    op.drop_column("customer", "credit")
