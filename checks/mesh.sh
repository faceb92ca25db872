#!/usr/bin/env bash
# usage: mesh.sh ROUNDS
#
# Runs the mesh's tests with node a on the oldest major and node b on the newest. Any third is on the default one.

# shellcheck source=scripts/common.sh
source "$(dirname "$0")/../scripts/common.sh"

MAJORS='14 18' scripts/test-majors.sh mesh::
servers=${SERVERS:-$STAGES/servers}
WALGATE_BINDIR_A=$(PG_CONFIG=$servers/pg14/bin/pg_config stage_bindir)
WALGATE_BINDIR_B=$(PG_CONFIG=$servers/pg18/bin/pg_config stage_bindir)
export WALGATE_BINDIR_A WALGATE_BINDIR_B
# Node a lacks what later majors brought.
SKIP=since_ WALGATE_MESH_ROUNDS=$1 scripts/test.sh run mesh::convergence mesh::generated mesh::shapes mesh::sharing mesh::provenance mesh::links
