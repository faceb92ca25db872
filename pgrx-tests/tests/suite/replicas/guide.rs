//! Runs the SQL of a page of the docs, so that its commands are the ones that are tested.

use walgate_tests::{Database, literal};

pub struct Guide<'a> {
    page: &'static str,
    servers: Vec<(&'static str, &'a Database)>,
}

impl<'a> Guide<'a> {
    /// `servers` stand in for those that the page names, in `-- on NAME` and in `'host=NAME'`.
    pub fn new(page: &'static str, servers: &[(&'static str, &'a Database)]) -> Self {
        Self { page, servers: servers.to_vec() }
    }

    /// Runs the SQL blocks under a heading, by default on the first server. Returns their output.
    #[track_caller]
    pub fn run(&self, heading: &str) -> String {
        let (_, rest) = self.page.split_once(&format!("# {heading}\n")).expect("no such heading");
        let section = rest.split("\n#").next().unwrap();
        let blocks = section.split("```sql\n").skip(1);
        let blocks: Vec<_> = blocks.map(|block| block.split("```").next().unwrap()).collect();
        assert!(!blocks.is_empty(), "no SQL under {heading:?}");

        let mut output = String::new();
        for block in blocks {
            let script = self.with_real_addresses(block);
            let names = block.lines().next().unwrap().strip_prefix("-- on ");
            for name in names.unwrap_or(self.servers[0].0).split(", ") {
                output += &self.server(name).psql(&script);
            }
        }
        output
    }

    fn with_real_addresses(&self, block: &str) -> String {
        let mut pieces = block.split("'host=");
        let head = pieces.next().unwrap().to_owned();
        pieces.fold(head, |script, piece| {
            let (name, rest) = piece.split_once('\'').unwrap();
            script + &literal(&self.server(name).conninfo()) + rest
        })
    }

    fn server(&self, name: &str) -> &Database {
        let found = self.servers.iter().find(|&&(known, _)| known == name);
        found.unwrap_or_else(|| panic!("no server stands in for {name:?}")).1
    }
}
