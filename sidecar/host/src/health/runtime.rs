//! Asks a container runtime whether it serves the kubelet, and with what configuration.
//!
//! containerd stays active when a bad configuration has disabled its CRI plugin, and only a CRI
//! call shows that. One small call needs so little of HTTP/2 that it is written by hand here.

use std::{io, path::Path};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::UnixStream,
};

const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
const DATA: u8 = 0;
const HEADERS: u8 = 1;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const GOAWAY: u8 = 7;
const END_STREAM: u8 = 1;
const ACK: u8 = 1;
const END_HEADERS: u8 = 4;
const WINDOW_UPDATE: u8 = 8;
const MAX_ANSWER: u32 = 1 << 20;
/// In protocol buffers: `verbose: true`; and what precedes the value of the map's entry `config`.
const VERBOSE: &[u8] = b"\x08\x01";
const CONFIG_ENTRY: &[u8] = b"\x0a\x06config\x12";

pub(super) async fn ask_version(socket: &Path) -> io::Result<()> {
    call(socket, "Version", &[]).await.map(drop)
}

/// containerd's configuration, as it has understood it.
pub(super) async fn ask_config(socket: &Path) -> io::Result<serde_json::Value> {
    let status = call(socket, "Status", VERBOSE).await?;
    let entry = status.windows(CONFIG_ENTRY.len()).position(|it| it == CONFIG_ENTRY);
    let rest =
        &status[entry.ok_or(io::Error::other("it tells no configuration"))? + CONFIG_ENTRY.len()..];
    // Skip the varint length, which ends at the first byte whose top bit is clear. The JSON parser
    // finds the end by itself.
    let json = rest.splitn(2, |byte| byte & 0x80 == 0).nth(1).unwrap_or_default();
    Ok(serde::Deserialize::deserialize(&mut serde_json::Deserializer::from_slice(json))?)
}

async fn call(socket: &Path, method: &str, request: &[u8]) -> io::Result<Vec<u8>> {
    let mut runtime = UnixStream::connect(socket).await?;
    let headers = [
        (":method", "POST"),
        (":scheme", "http"),
        (":path", &format!("/runtime.v1.RuntimeService/{method}")),
        (":authority", "localhost"),
        ("content-type", "application/grpc"),
        ("te", "trailers"),
    ];
    // Each is a literal that is not indexed, and short enough for a length of one byte.
    let text = |text: &str| [&[text.len() as u8], text.as_bytes()].concat();
    let headers = headers.map(|(name, value)| [vec![0], text(name), text(value)].concat()).concat();
    let call = [
        PREFACE.to_vec(),
        frame(SETTINGS, 0, 0, &[]),
        frame(HEADERS, END_HEADERS, 1, &headers),
        frame(WINDOW_UPDATE, 0, 0, &MAX_ANSWER.to_be_bytes()),
        frame(WINDOW_UPDATE, 0, 1, &MAX_ANSWER.to_be_bytes()),
        // An uncompressed message, after its length.
        frame(DATA, END_STREAM, 1, &[&[0, 0, 0, 0, request.len() as u8], request].concat()),
    ];
    runtime.write_all(&call.concat()).await?;
    let mut answer = Vec::new();
    loop {
        let mut head = [0; 9];
        runtime.read_exact(&mut head).await?;
        let [a, b, c, kind, flags, ..] = head;
        let mut payload = Vec::new();
        (&mut runtime)
            .take(u32::from_be_bytes([0, a, b, c]).into())
            .read_to_end(&mut payload)
            .await?;
        // gRPC sends a message only on success.
        match (kind, flags & 1) {
            (DATA, _) if answer.len() < MAX_ANSWER as usize => answer.extend(payload),
            (HEADERS, END_STREAM) if !answer.is_empty() => return Ok(answer),
            (SETTINGS, 0) => runtime.write_all(&frame(SETTINGS, ACK, 0, &[])).await?,
            (HEADERS, END_STREAM) | (RST_STREAM | GOAWAY, _) => {
                return Err(io::Error::other("it runs, but does not serve CRI"));
            }
            _ => {}
        }
    }
}

fn frame(kind: u8, flags: u8, stream: u32, payload: &[u8]) -> Vec<u8> {
    let length = (payload.len() as u32).to_be_bytes();
    [&length[1..], &[kind, flags], &stream.to_be_bytes(), payload].concat()
}
