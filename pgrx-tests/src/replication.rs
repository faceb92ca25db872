//! A client of the streaming replication protocol that shows every message and sends none unasked.

use std::io::{ErrorKind, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant, SystemTime};

use crate::{Database, Lsn, Options, Report, identifier, patience};

const PROTOCOL_3_0: u32 = 3 << 16;
/// From 1970 to 2000, where the server's timestamps start.
const SERVER_EPOCH: Duration = Duration::from_secs(946_684_800);

/// One record of the output plugin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct XLogData {
    pub lsn: Lsn,
    pub wal_end: Lsn,
    pub sent_at: SystemTime,
    pub data: Vec<u8>,
}

impl XLogData {
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.data).into_owned()
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Keepalive {
    pub wal_end: Lsn,
    pub reply_requested: bool,
}

/// What the server sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Data(XLogData),
    Keepalive(Keepalive),
    Notice(Report),
    Error(Report),
    /// CopyBothResponse: the stream has begun.
    Started,
    CopyDone,
    Row(Vec<Option<String>>),
    CommandComplete(String),
    Ready,
    /// The connection has ended.
    Closed,
}

pub struct Replication {
    socket: UnixStream,
    received: Vec<u8>,
    parsed: usize,
}

impl Database {
    /// Opens a logical replication connection.
    #[track_caller]
    pub fn replication(&self) -> Replication {
        self.replication_with(&[])
    }

    /// As [`Self::replication`], with settings such as `application_name`.
    #[track_caller]
    pub fn replication_with(&self, settings: &[(&str, &str)]) -> Replication {
        let path = self.socket_dir.join(format!(".s.PGSQL.{}", self.port));
        let socket = UnixStream::connect(path).unwrap();
        let mut client = Replication { socket, received: Vec::new(), parsed: 0 };
        let login = [("user", &*self.user), ("database", &self.name), ("replication", "database")];
        let mut startup = PROTOCOL_3_0.to_be_bytes().to_vec();
        for (name, value) in login.iter().chain(settings) {
            write!(startup, "{name}\0{value}\0").unwrap();
        }
        startup.push(0);
        client.send(b"", &startup);
        client.results().unwrap();
        client
    }

    /// Opens a connection and starts streaming where the slot stands.
    #[track_caller]
    pub fn stream(&self, slot: &str, options: Options) -> Replication {
        let mut client = self.replication();
        client.start(slot, Lsn(0), options).unwrap();
        client
    }
}

impl Replication {
    /// Runs a replication command or SQL, and returns its rows.
    pub fn query(&mut self, command: &str) -> Result<Vec<Vec<Option<String>>>, Report> {
        self.send(b"Q", format!("{command}\0").as_bytes());
        self.results()
    }

    /// Sends START_REPLICATION, and waits until the stream begins or is refused.
    pub fn start(&mut self, slot: &str, from: Lsn, options: Options) -> Result<(), Report> {
        self.send_start(slot, from, options);
        self.results().map(drop)
    }

    /// Sends START_REPLICATION, and leaves the answer unread.
    pub fn send_start(&mut self, slot: &str, from: Lsn, options: Options) {
        let spell = |option: &&str| match option.split_once('=') {
            Some((name, value)) => format!("{} '{}'", identifier(name), value.replace('\'', "''")),
            None => identifier(option),
        };
        let mut command = format!("START_REPLICATION SLOT {slot} LOGICAL {from}");
        if !options.is_empty() {
            command += &format!(" ({})", options.iter().map(spell).collect::<Vec<_>>().join(", "));
        }
        self.send(b"Q", format!("{command}\0").as_bytes());
    }

    /// Reads to the end of a command, or the start of a stream.
    pub fn results(&mut self) -> Result<Vec<Vec<Option<String>>>, Report> {
        let (mut rows, mut error) = (Vec::new(), None);
        loop {
            match self.event() {
                Event::Row(row) => rows.push(row),
                Event::Error(report) => error = Some(report),
                Event::Ready | Event::Started => return error.map_or(Ok(rows), Err),
                Event::Closed => return Err(error.expect("the connection closed")),
                _ => {}
            }
        }
    }

    /// The next message.
    #[track_caller]
    pub fn event(&mut self) -> Event {
        self.poll(patience()).expect("the server sent nothing")
    }

    /// The next record, past keepalives and notices.
    #[track_caller]
    pub fn data(&mut self) -> XLogData {
        match self.significant_event() {
            Event::Data(data) => data,
            other => panic!("expected a record, got {other:?}"),
        }
    }

    /// The records up to and including the first that contains `text`.
    #[track_caller]
    pub fn data_through(&mut self, text: &str) -> Vec<XLogData> {
        let mut records = vec![self.data()];
        while !records[records.len() - 1].text().contains(text) {
            records.push(self.data());
        }
        records
    }

    /// The records that precede the server's report of having sent everything up to `end`.
    #[track_caller]
    pub fn data_until(&mut self, end: Lsn) -> Vec<XLogData> {
        let mut records = Vec::new();
        let mut deadline = Instant::now() + patience();
        loop {
            assert!(Instant::now() < deadline, "the stream did not reach {end}");
            match self.poll(Duration::from_millis(50)) {
                Some(Event::Data(data)) => {
                    records.push(data);
                    deadline = Instant::now() + patience();
                }
                Some(Event::Keepalive(keepalive)) if keepalive.wal_end >= end => return records,
                Some(Event::Keepalive(_) | Event::Notice(_)) => {}
                Some(other) => panic!("expected a record, got {other:?}"),
                None => self.status(Lsn(0), true),
            }
        }
    }

    /// The error that must come before any further record.
    #[track_caller]
    pub fn error(&mut self) -> Report {
        match self.significant_event() {
            Event::Error(report) => report,
            other => panic!("expected an error, got {other:?}"),
        }
    }

    /// The next message that is neither a keepalive nor a notice.
    #[track_caller]
    pub fn significant_event(&mut self) -> Event {
        let start = Instant::now();
        loop {
            assert!(start.elapsed() < patience(), "the server sent only keepalives");
            match self.event() {
                Event::Keepalive(Keepalive { reply_requested: true, .. }) => {
                    self.status(Lsn(0), false)
                }
                Event::Keepalive(_) | Event::Notice(_) => {}
                other => return other,
            }
        }
    }

    /// Sends a status update that confirms `flushed`; `Lsn(0)` confirms nothing.
    pub fn status(&mut self, flushed: Lsn, request_reply: bool) {
        let position = flushed.0.to_be_bytes();
        let body: [&[u8]; 6] =
            [b"r", &position, &position, &position, &[0; 8], &[request_reply.into()]];
        self.send(b"d", &body.concat());
    }

    /// Makes the server's sends fail, while it still sees an open connection.
    pub fn refuse_data(&mut self) {
        self.socket.shutdown(Shutdown::Read).unwrap();
    }

    /// Asks to end the stream. [`Self::results`] reads the server's side of that.
    pub fn copy_done(&mut self) {
        self.send(b"c", b"");
    }

    /// The next message, if one arrives in time.
    pub fn poll(&mut self, timeout: Duration) -> Option<Event> {
        let deadline = Instant::now() + timeout;
        loop {
            while let Some((tag, body)) = self.take_message() {
                if let Some(event) = parse(tag, Fields(body)) {
                    return Some(event);
                }
            }
            self.received.drain(..std::mem::take(&mut self.parsed));
            let left = deadline.saturating_duration_since(Instant::now());
            self.socket.set_read_timeout(Some(left.max(Duration::from_millis(1)))).unwrap();
            let mut chunk = [0; 1 << 16];
            match self.socket.read(&mut chunk).map_err(|error| error.kind()) {
                Ok(0) | Err(ErrorKind::ConnectionReset) => return Some(Event::Closed),
                Ok(length) => self.received.extend_from_slice(&chunk[..length]),
                Err(ErrorKind::WouldBlock | ErrorKind::TimedOut) => return None,
                Err(ErrorKind::Interrupted) => {}
                Err(kind) => panic!("cannot read from the server: {kind}"),
            }
        }
    }

    fn take_message(&mut self) -> Option<(u8, &[u8])> {
        let (&tag, rest) = self.received[self.parsed..].split_first()?;
        let length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
        let body = rest.get(4..length)?;
        self.parsed += 1 + length;
        Some((tag, body))
    }

    fn send(&mut self, tag: &[u8], body: &[u8]) {
        let length = u32::try_from(body.len() + 4).unwrap().to_be_bytes();
        // A connection that the server has closed shows as `Event::Closed`, after its last words.
        let _ = self.socket.write_all(&[tag, &length, body].concat());
    }
}

/// The unread part of a message.
struct Fields<'a>(&'a [u8]);

impl Fields<'_> {
    fn take<const N: usize>(&mut self) -> [u8; N] {
        self.0.split_off(..N).expect("short message").try_into().unwrap()
    }

    fn lsn(&mut self) -> Lsn {
        Lsn(u64::from_be_bytes(self.take()))
    }

    fn time(&mut self) -> SystemTime {
        SystemTime::UNIX_EPOCH
            + SERVER_EPOCH
            + Duration::from_micros(u64::from_be_bytes(self.take()))
    }

    fn column(&mut self) -> Option<String> {
        let length = usize::try_from(i32::from_be_bytes(self.take())).ok()?;
        Some(String::from_utf8_lossy(self.0.split_off(..length).unwrap()).into_owned())
    }

    fn report(self) -> Report {
        let field = |code: u8| {
            let found =
                self.0.split(|&byte| byte == 0).find_map(|field| field.strip_prefix(&[code]));
            String::from_utf8_lossy(found.unwrap_or_default()).into_owned()
        };
        Report {
            severity: field(b'V'),
            code: field(b'C'),
            message: field(b'M'),
            detail: field(b'D'),
            hint: field(b'H'),
        }
    }
}

fn parse(tag: u8, mut body: Fields) -> Option<Event> {
    Some(match tag {
        b'd' => match body.take() {
            [b'w'] => Event::Data(XLogData {
                lsn: body.lsn(),
                wal_end: body.lsn(),
                sent_at: body.time(),
                data: body.0.to_vec(),
            }),
            [b'k'] => {
                let (wal_end, _sent_at) = (body.lsn(), body.time());
                Event::Keepalive(Keepalive { wal_end, reply_requested: body.take() == [1] })
            }
            [other] => panic!("unknown replication message {:?}", char::from(other)),
        },
        b'D' => Event::Row((0..u16::from_be_bytes(body.take())).map(|_| body.column()).collect()),
        b'C' => {
            Event::CommandComplete(String::from_utf8_lossy(body.0).trim_end_matches('\0').into())
        }
        b'E' => Event::Error(body.report()),
        b'N' => Event::Notice(body.report()),
        b'W' => Event::Started,
        b'c' => Event::CopyDone,
        b'Z' => Event::Ready,
        // Authentication, parameters, the cancel key and row descriptions.
        b'R' | b'S' | b'K' | b'T' => return None,
        other => panic!("unknown message {:?}", char::from(other)),
    })
}
