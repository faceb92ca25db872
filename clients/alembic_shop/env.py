"""A small shop. It connects by the PG* variables."""

import sqlalchemy as sa
from alembic import context

with sa.create_engine("postgresql+psycopg2://").connect() as connection:
    context.configure(connection=connection)
    with context.begin_transaction():
        context.run_migrations()
