//! Java's own keystore format, which OpenSSL does not read.

use anyhow::{Context, Result, bail};
use openssl::pkey::{PKey, Private};
use openssl::sha::sha1;
use openssl::x509::X509;

use super::stores::{Store, wrong_key_password};

pub const MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];
const DIGEST: usize = 20;
const KEY_ENTRY: usize = 1;

/// As in Java, no `password` means no check of the file's integrity. The first key is the store's key.
pub fn open(bytes: &[u8], password: Option<&str>, key_password: Option<&str>) -> Result<Store> {
    let damaged = "the file is damaged";
    let (body, digest) = bytes.split_last_chunk::<DIGEST>().context(damaged)?;
    let signed = |password| sha1(&[&utf16(password), &b"Mighty Aphrodite"[..], body].concat()) == *digest;
    if !password.filter(|password| !password.is_empty()).is_none_or(signed) {
        bail!("its <password> is wrong, or the file is damaged");
    }
    let mut entries = Cursor(body).entries().context(damaged)?;
    let mut key = None;
    if let Some(password) = key_password
        && let Some(first) = entries.iter().position(|entry| entry.key.is_some())
    {
        entries = vec![entries.swap_remove(first)];
        key = Some(entries[0].key.and_then(|sealed| unseal(sealed, password)).ok_or_else(wrong_key_password)?);
    }
    let certificates = entries.iter().flat_map(|entry| &entry.certificates).map(|der| X509::from_der(der).ok());
    Ok(Store { certificates: certificates.collect::<Option<_>>().context(damaged)?, key })
}

struct Entry<'a> {
    key: Option<&'a [u8]>,
    certificates: Vec<&'a [u8]>,
}

struct Cursor<'a>(&'a [u8]);

impl<'a> Cursor<'a> {
    fn take(&mut self, len: usize) -> Option<&'a [u8]> {
        self.0.split_off(..len)
    }

    fn number(&mut self, width: usize) -> Option<usize> {
        Some(self.take(width)?.iter().fold(0, |number, byte| number << 8 | usize::from(*byte)))
    }

    /// Bytes that follow their length.
    fn sized(&mut self, width: usize) -> Option<&'a [u8]> {
        self.number(width).and_then(|len| self.take(len))
    }

    fn entries(mut self) -> Option<Vec<Entry<'a>>> {
        let _magic_and_version = self.take(8)?;
        (0..self.number(4)?).map(|_| self.entry()).collect()
    }

    fn entry(&mut self) -> Option<Entry<'a>> {
        let (kind, _alias, _date) = (self.number(4)?, self.sized(2)?, self.take(8)?);
        let (key, count) = if kind == KEY_ENTRY { (Some(self.sized(4)?), self.number(4)?) } else { (None, 1) };
        let certificates = (0..count).map(|_| self.sized(2).and_then(|_type| self.sized(4))).collect::<Option<_>>()?;
        Some(Entry { key, certificates })
    }

    /// The content of the next DER value.
    fn der(&mut self) -> Option<&'a [u8]> {
        match (self.take(1)?, self.number(1)?) {
            (_tag, short @ ..0x80) => self.take(short),
            (_tag, long) => self.sized(long & 0x7f),
        }
    }
}

/// A sealed key is a salt, the key masked by a chain of digests, and a digest that proves the password.
fn unseal(sealed: &[u8], password: &str) -> Option<PKey<Private>> {
    let mut fields = Cursor(Cursor(sealed).der()?);
    let (_algorithm, data) = (fields.der()?, fields.der()?);
    let (salt, rest) = data.split_first_chunk::<DIGEST>()?;
    let (masked, proof) = rest.split_last_chunk::<DIGEST>()?;
    let password = utf16(password);
    let digest = |bytes: &[u8]| sha1(&[&password, bytes].concat());
    let mask = std::iter::successors(Some(digest(salt)), |last| Some(digest(last))).flatten();
    let key: Vec<u8> = masked.iter().zip(mask).map(|(byte, mask)| byte ^ mask).collect();
    (digest(&key) == *proof).then(|| PKey::private_key_from_pkcs8(&key).ok())?
}

fn utf16(password: &str) -> Vec<u8> {
    password.encode_utf16().flat_map(u16::to_be_bytes).collect()
}
