//! The types of the real PostGIS, of which `box2d` prints fewer digits than it stores.

use crate::undo::scene;

#[test]
fn geometries_and_boxes_come_back_as_they_were_stored() {
    let (_cluster, scene) = scene();
    scene.db.exec("CREATE SCHEMA gis; CREATE EXTENSION postgis SCHEMA gis; ALTER DATABASE postgres SET search_path = public, gis");
    scene.db.exec("SET search_path = public, gis");
    scene.set(
        "CREATE TABLE t (id int PRIMARY KEY, n int, shape geometry(Polygon, 4326), place geography, b2 box2d, b3 box3d);
         CREATE INDEX ON t USING gist (shape);
         INSERT INTO t SELECT id, 0, shape, ST_Centroid(shape), Box2D(shape), Box3D(shape)
         FROM generate_series(1, 3) id, ST_Buffer(ST_SetSRID(ST_MakePoint(id / 7e5::float8, pi() / 1e9), 4326), 1e-7, 200) shape",
    );
    scene.restores_bytes(&[
        "UPDATE t SET n = 1",
        "DELETE FROM t",
        "UPDATE t SET shape = NULL, place = NULL, b2 = NULL, b3 = NULL",
    ]);
}
