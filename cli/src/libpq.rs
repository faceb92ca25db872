//! libpq behind safe types. It has all of the command's `unsafe`.

use std::ffi::{CStr, CString, NulError, c_char, c_void};
use std::ptr::{self, NonNull};

use pq_sys::{self as pq, ConnStatusType, ExecStatusType, PGresult};

/// An error or a notice. One from libpq itself has no SQLSTATE.
#[derive(Default)]
pub struct Report {
    pub is_warning: bool,
    pub code: Option<String>,
    pub message: String,
    pub detail: Option<String>,
    pub hint: Option<String>,
}

impl From<NulError> for Report {
    fn from(_: NulError) -> Self {
        Self { message: "a value has a zero byte".into(), ..Self::default() }
    }
}

type Receiver = Box<dyn Fn(Report)>;

pub struct Connection {
    raw: NonNull<pq::PGconn>,
    /// From `Box::into_raw`. libpq has this address until the connection ends.
    receiver: *mut Receiver,
}

impl Connection {
    /// It may have failed: see [`Self::is_open`]. `dbname` can be a connection string, which overrides
    /// the parameters before it.
    pub fn open(parameters: &[(&CStr, Option<&str>)], receiver: Receiver) -> Result<Self, Report> {
        let keys = Vec::from_iter(parameters.iter().map(|it| it.0.as_ptr()).chain([ptr::null()]));
        let values = Strings::new(parameters.iter().map(|it| it.1))?;
        // SAFETY: each key has a value or a null, and the keys end with a null.
        let raw = unsafe { pq::PQconnectdbParams(keys.as_ptr(), values.pointers.as_ptr(), 1) };
        let raw = NonNull::new(raw).expect("libpq is out of memory");
        let receiver = Box::into_raw(Box::new(receiver));
        // SAFETY: the receiver outlives the connection.
        unsafe { pq::PQsetNoticeReceiver(raw.as_ptr(), Some(receive), receiver.cast()) };
        Ok(Self { raw, receiver })
    }

    pub fn is_open(&self) -> bool {
        // SAFETY: the connection is alive.
        unsafe { pq::PQstatus(self.raw.as_ptr()) == ConnStatusType::CONNECTION_OK }
    }

    pub fn needs_password(&self) -> bool {
        // SAFETY: the connection is alive.
        unsafe { pq::PQconnectionNeedsPassword(self.raw.as_ptr()) != 0 }
    }

    pub fn user(&self) -> String {
        // SAFETY: the connection is alive, and owns the string.
        unsafe { text(pq::PQuser(self.raw.as_ptr())) }.unwrap_or_default()
    }

    pub fn error(&self) -> Report {
        // SAFETY: the connection is alive, and owns the string.
        let message = unsafe { text(pq::PQerrorMessage(self.raw.as_ptr())) };
        Report { message: message.unwrap_or_default(), ..Report::default() }
    }

    pub fn canceller(&self) -> Option<Canceller> {
        // SAFETY: the connection is alive, and the result does not refer to it.
        NonNull::new(unsafe { pq::PQgetCancel(self.raw.as_ptr()) }).map(Canceller)
    }

    /// Starts a statement, whose rows [`Self::next`] then gives one at a time.
    pub fn send(&mut self, sql: &str, parameters: &[Option<&str>]) -> Result<(), Report> {
        let sql = CString::new(sql)?;
        let values = Strings::new(parameters.iter().copied())?;
        let count = parameters.len() as i32;
        // SAFETY: there are that many values, all text, which libpq copies.
        let is_sent = unsafe {
            let (raw, values) = (self.raw.as_ptr(), values.pointers.as_ptr());
            let (types, lengths, formats) = (ptr::null(), ptr::null(), ptr::null());
            pq::PQsendQueryParams(raw, sql.as_ptr(), count, types, values, lengths, formats, 0) == 1
                && pq::PQsetSingleRowMode(raw) == 1
        };
        if is_sent { Ok(()) } else { Err(self.error()) }
    }

    /// The first column of the next row. After an error, the statement is over.
    pub fn next(&mut self) -> Result<Option<String>, Report> {
        let mut error = None;
        // SAFETY: the connection is alive. Each result is read, and then freed once.
        unsafe {
            while let Some(result) = NonNull::new(pq::PQgetResult(self.raw.as_ptr())) {
                let result = result.as_ptr();
                let mut value = None;
                match pq::PQresultStatus(result) {
                    ExecStatusType::PGRES_SINGLE_TUPLE => {
                        value = Some(text(pq::PQgetvalue(result, 0, 0)).unwrap_or_default());
                    }
                    ExecStatusType::PGRES_COMMAND_OK | ExecStatusType::PGRES_TUPLES_OK => {}
                    _ => _ = error.get_or_insert_with(|| report(result)),
                }
                pq::PQclear(result);
                if value.is_some() {
                    return Ok(value);
                }
            }
        }
        error.map_or(Ok(None), Err)
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: neither is used again, and libpq forgets the receiver first.
        unsafe {
            pq::PQfinish(self.raw.as_ptr());
            drop(Box::from_raw(self.receiver));
        }
    }
}

/// Asks the server to cancel the connection's statement. It is never freed: a process has one.
pub struct Canceller(NonNull<pq::PGcancel>);

// SAFETY: libpq only reads the object, and documents `PQcancel` as safe to call from another thread.
unsafe impl Send for Canceller {}
// SAFETY: as above.
unsafe impl Sync for Canceller {}

impl Canceller {
    pub fn cancel(&self) {
        let mut error = [0; 256];
        // SAFETY: the object is alive, and the buffer has that size.
        unsafe { pq::PQcancel(self.0.as_ptr(), error.as_mut_ptr(), error.len() as i32) };
    }
}

/// An array of C strings and nulls.
struct Strings {
    pointers: Vec<*const c_char>,
    _owned: Vec<Option<CString>>,
}

impl Strings {
    fn new<'a>(values: impl Iterator<Item = Option<&'a str>>) -> Result<Self, NulError> {
        let owned: Vec<_> =
            values.map(|it| it.map(CString::new).transpose()).collect::<Result<_, _>>()?;
        let pointers = owned.iter().map(|it| it.as_deref().map_or(ptr::null(), CStr::as_ptr));
        Ok(Self { pointers: pointers.chain([ptr::null()]).collect(), _owned: owned })
    }
}

/// # Safety
/// `string` is null or a C string.
unsafe fn text(string: *const c_char) -> Option<String> {
    // SAFETY: by the contract.
    (!string.is_null()).then(|| unsafe { CStr::from_ptr(string) }.to_string_lossy().into_owned())
}

/// # Safety
/// `result` is alive.
unsafe fn report(result: *const PGresult) -> Report {
    // SAFETY: the result owns these strings.
    unsafe {
        let field = |code: u8| text(pq::PQresultErrorField(result, code.into()));
        let whole = || text(pq::PQresultErrorMessage(result));
        Report {
            is_warning: field(pq::PG_DIAG_SEVERITY_NONLOCALIZED).is_some_and(|it| it == "WARNING"),
            code: field(pq::PG_DIAG_SQLSTATE),
            message: field(pq::PG_DIAG_MESSAGE_PRIMARY).or_else(whole).unwrap_or_default(),
            detail: field(pq::PG_DIAG_MESSAGE_DETAIL),
            hint: field(pq::PG_DIAG_MESSAGE_HINT),
        }
    }
}

unsafe extern "C" fn receive(receiver: *mut c_void, notice: *const PGresult) {
    // SAFETY: libpq passes the pointer that `open` gave it, and a result that lasts for this call.
    unsafe { (*receiver.cast::<Receiver>())(report(notice)) }
}
