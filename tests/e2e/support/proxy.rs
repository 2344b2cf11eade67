//! A TCP proxy that makes a network's faults.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;

use parking_lot::{Condvar, Mutex};

#[derive(Clone, Copy, Default, PartialEq)]
enum Mode {
    #[default]
    Forward,
    Hold,
    Swallow,
    SwallowAnswers,
    Closed,
}

#[derive(Default)]
struct Shared {
    mode: Mutex<Mode>,
    changed: Condvar,
    sockets: Mutex<Vec<TcpStream>>,
    accepted: Mutex<usize>,
}

pub struct Proxy {
    port: u16,
    shared: Arc<Shared>,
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

    fn start(target: u16, admit: fn(&mut TcpStream) -> io::Result<bool>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), shared: Arc::default() };
        let shared = proxy.shared.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten().take_while(|_| *shared.mode.lock() != Mode::Closed) {
                *shared.accepted.lock() += 1;
                let shared = shared.clone();
                thread::spawn(move || if admit(&mut client)? { shared.join(&client, target) } else { Ok(()) });
            }
        });
        proxy
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// How many connections were ever made to it.
    pub fn connections(&self) -> usize {
        *self.shared.accepted.lock()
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

    /// Closes the open connections.
    pub fn cut(&self) {
        for socket in self.shared.sockets.lock().drain(..) {
            let _ = socket.shutdown(Shutdown::Both);
        }
    }

    fn set(&self, mode: Mode) {
        *self.shared.mode.lock() = mode;
        self.shared.changed.notify_all();
    }
}

impl Shared {
    fn join(&self, client: &TcpStream, target: u16) -> io::Result<()> {
        let server = TcpStream::connect(("127.0.0.1", target))?;
        self.sockets.lock().extend([client.try_clone()?, server.try_clone()?]);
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
            if !silent {
                to.write_all(&buffer[..length])?;
            }
        }
        Ok(())
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.set(Mode::Closed);
        self.cut();
        // Wakes the thread that accepts.
        let _ = TcpStream::connect(("127.0.0.1", self.port));
    }
}
