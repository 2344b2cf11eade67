//! A TCP proxy that makes a network's faults.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicU16, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};

use parking_lot::{Condvar, Mutex};

use super::{Port, eventually_some};

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Forward,
    Hold,
    Swallow,
    SwallowAnswers,
}

/// Sees a new client first, and answers whether to let it through.
type Admit = fn(&mut TcpStream) -> io::Result<bool>;

#[derive(Default)]
struct Shared {
    target: AtomicU16,
    mode: Mutex<Mode>,
    changed: Condvar,
    /// `None` while it is down.
    sockets: Mutex<Option<Vec<TcpStream>>>,
    accepted: AtomicUsize,
    rename: OnceLock<(&'static str, &'static str)>,
}

pub struct Proxy {
    port: Port,
    admit: Admit,
    shared: Arc<Shared>,
    acceptor: Mutex<Option<JoinHandle<()>>>,
}

impl Proxy {
    pub fn to(target: u16) -> Self {
        Self::start(target, |_| Ok(true))
    }

    /// Makes an MQTT broker one that has no MQTT 5.
    pub fn mqtt_311_only(target: u16) -> Self {
        Self::start(target, |client| {
            let mut connect = [0; 16];
            let length = client.peek(&mut connect)?;
            let is_311 = connect[..length].windows(5).any(|name| name == b"MQTT\x04");
            if !is_311 {
                let _whole_packet = client.read(&mut [0; 1024])?;
                client.write_all(&[0x20, 2, 0, 1])?; // CONNACK: unacceptable protocol version
            }
            Ok(is_311)
        })
    }

    fn start(target: u16, admit: Admit) -> Self {
        let proxy = Self { port: Port::reserve(), admit, shared: Arc::default(), acceptor: Mutex::default() };
        proxy.redirect(target);
        proxy.up();
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port.number()
    }

    /// New connections go to this port.
    pub fn redirect(&self, target: u16) {
        self.shared.target.store(target, SeqCst);
    }

    /// How many connections were ever made to it.
    pub fn connections(&self) -> usize {
        self.shared.accepted.load(SeqCst)
    }

    /// Closes its connections and refuses new ones.
    pub fn down(&self) {
        for socket in self.shared.sockets.lock().take().unwrap_or_default() {
            let _ = socket.shutdown(Shutdown::Both);
        }
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(self.port.address());
        self.acceptor.lock().take().map(JoinHandle::join);
    }

    pub fn up(&self) {
        // A child that another test is starting has the earlier listener for a moment.
        let listener = eventually_some("the proxy's port is free", || TcpListener::bind(self.port.address()).ok());
        let (shared, admit) = (self.shared.clone(), self.admit);
        *shared.sockets.lock() = Some(Vec::new());
        *self.acceptor.lock() = Some(thread::spawn(move || {
            for mut client in listener.incoming().flatten().take_while(|_| shared.sockets.lock().is_some()) {
                shared.accepted.fetch_add(1, SeqCst);
                let shared = shared.clone();
                thread::spawn(move || if admit(&mut client)? { shared.join(&client) } else { Ok(()) });
            }
        }));
    }

    /// Keeps all bytes back until [`forward`](Self::forward), like a peer that hangs.
    pub fn hold(&self) {
        self.set(Mode::Hold);
    }

    /// Discards all bytes and closes nothing. A connection that has lost some stays silent for good.
    pub fn swallow(&self) {
        self.set(Mode::Swallow);
    }

    /// Like [`swallow`](Self::swallow), but the server still hears the client.
    pub fn swallow_answers(&self) {
        self.set(Mode::SwallowAnswers);
    }

    pub fn forward(&self) {
        self.set(Mode::Forward);
    }

    /// From now on, the server hears another name of the same length.
    pub fn rename(&self, from: &'static str, to: &'static str) {
        self.shared.rename.set((from, to)).unwrap();
    }

    /// Closes the open connections.
    pub fn cut(&self) {
        for socket in self.shared.sockets.lock().iter_mut().flat_map(std::mem::take) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn set(&self, mode: Mode) {
        *self.shared.mode.lock() = mode;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn join(&self, client: &TcpStream) -> io::Result<()> {
        let server = TcpStream::connect(("127.0.0.1", self.target.load(SeqCst)))?;
        self.sockets
            .lock()
            .as_mut()
            .ok_or(io::ErrorKind::ConnectionRefused)?
            .extend([client.try_clone()?, server.try_clone()?]);
        thread::scope(|scope| {
            for (from, to, answers) in [(client, &server, false), (&server, client, true)] {
                scope.spawn(move || {
                    let _ = self.copy(from, to, answers);
                    let _ = to.shutdown(Shutdown::Both);
                });
            }
        });
        Ok(())
    }

    fn copy(&self, mut from: &TcpStream, mut to: &TcpStream, answers: bool) -> io::Result<()> {
        to.set_nodelay(true)?;
        let (mut buffer, mut silent) = (vec![0; 1 << 16], false);
        while let length @ 1.. = from.read(&mut buffer)? {
            let mut mode = self.mode.lock();
            self.changed.wait_while(&mut mode, |mode| *mode == Mode::Hold);
            silent |= *mode == Mode::Swallow || (answers && *mode == Mode::SwallowAnswers);
            drop(mode);
            if let Some((from, to)) = self.rename.get()
                && let Some(at) = buffer[..length].windows(from.len()).position(|name| name == from.as_bytes())
            {
                buffer[at..at + from.len()].copy_from_slice(to.as_bytes());
            }
            if !silent {
                to.write_all(&buffer[..length])?;
            }
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.down();
        self.forward();
    }
}
