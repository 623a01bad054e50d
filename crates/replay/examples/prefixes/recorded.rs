//! Conversations from the public traces that have block hashes.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use flate2::read::GzDecoder;
use gpuscale_sim::engine::Size;

use crate::traffic::{Block, Traffic, Turn};

pub struct Source {
    file: &'static str,
    /// Where lines have no `session`, those that agree in this block are one conversation.
    telling_block: usize,
    /// The hashes under this are the same for all users.
    common: u32,
    /// The step of its clock, in seconds. Requests are spread over it.
    tick: f64,
}

pub const CHAT: Source =
    Source { file: "mooncake_conversation.jsonl.gz", telling_block: 1, common: 1, tick: 3.0 };
pub const SYNTHETIC: Source =
    Source { file: "mooncake_synthetic.jsonl.gz", telling_block: 0, common: 0, tick: 0.0 };
pub const AGENT_A: Source =
    Source { file: "agent_a.jsonl.gz", telling_block: 0, common: 64, tick: 1.0 };
pub const AGENT_B: Source = Source { file: "agent_b.jsonl.gz", ..AGENT_A };

#[derive(serde::Deserialize)]
struct Line {
    session: Option<u32>,
    timestamp: f64,
    input_length: u32,
    output_length: u32,
    hash_ids: Vec<u32>,
}

impl Source {
    pub fn read(&self, folder: &Path) -> Result<Traffic, Box<dyn Error>> {
        let path = folder.join(self.file);
        let file = File::open(&path).map_err(|error| format!("{}: {error}", path.display()))?;
        let mut random = fastrand::Rng::with_seed(1);
        let mut conversations = BTreeMap::<u32, Vec<Line>>::new();
        for text in BufReader::new(GzDecoder::new(file)).lines() {
            let mut line: Line = serde_json::from_str(&text?)?;
            line.timestamp += 1000.0 * self.tick * random.f64();
            let telling = line.hash_ids.get(self.telling_block).or(line.hash_ids.last());
            let name = line.session.or(telling.copied()).ok_or("a line has no hashes")?;
            conversations.entry(name).or_default().push(line);
        }
        Ok(Traffic(conversations.values().map(|lines| self.turns(lines)).collect()))
    }

    fn turns(&self, lines: &[Line]) -> Vec<Turn> {
        let start = lines.iter().map(|line| line.timestamp).fold(f64::MAX, f64::min);
        let mut own = HashMap::new();
        let mut block = |hash: &u32| {
            let next = own.len() as u32;
            match *hash < self.common {
                true => Block::Common(*hash),
                false => Block::Own(*own.entry(*hash).or_insert(next)),
            }
        };
        let turn = |line: &Line| Turn {
            after: (line.timestamp - start) / 1000.0,
            size: Size::of_tokens(line.input_length, line.output_length.max(2)),
            blocks: line.hash_ids.iter().map(&mut block).collect(),
        };
        lines.iter().map(turn).collect()
    }
}
