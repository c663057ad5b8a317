//! Archives as upstreams publish them, and as they must not be.

use std::{
    fs,
    io::{Cursor, Read, Write},
    os::unix::fs::{MetadataExt, PermissionsExt},
};

use refit_api::Reason;
use serde_json::{Value, json};
use tar::EntryType::{self, Char, Directory, GNULongName, Link, Regular, Symlink, XGlobalHeader};
use zip::write::SimpleFileOptions;

use crate::{
    node::{Node, download},
    server::{Server, ok},
};

/// Written by hand, since the tar crate refuses bad names.
fn header(kind: EntryType, name: &str, target: &str, size: usize) -> Vec<u8> {
    let mut header = tar::Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_link_name_literal(target).unwrap();
    header.set_entry_type(kind);
    header.set_mode(0o4755);
    header.set_size(size as u64);
    header.set_cksum();
    header.as_bytes().into()
}

/// Each entry has a name, and a content or a target.
fn tar(entries: &[(EntryType, &str, &str)]) -> Vec<u8> {
    let mut tar = Vec::new();
    for &(kind, name, text) in entries {
        let (target, content) =
            if matches!(kind, Link | Symlink) { (text, "") } else { ("", text) };
        tar.extend(header(kind, name, target, content.len()));
        tar.extend(content.as_bytes());
        tar.resize(tar.len().next_multiple_of(512), 0);
    }
    [tar, vec![0; 1024]].concat()
}

fn zip(write: impl FnOnce(&mut zip::ZipWriter<Cursor<Vec<u8>>>)) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::default());
    write(&mut zip);
    zip.finish().unwrap().into_inner()
}

fn all(mut encoder: impl Read) -> Vec<u8> {
    let mut bytes = Vec::new();
    encoder.read_to_end(&mut bytes).unwrap();
    bytes
}

fn release(archive: &[u8], member: Option<&str>) -> Value {
    let mut spec = download(&[Server::answering(ok(archive)).url("/download")], archive);
    spec["artifacts"][0]["format"] = json!("archive");
    spec["files"][0]["from"]["member"] = json!(member);
    spec
}

fn mode(node: &Node, path: &str) -> u32 {
    fs::metadata(node.path(path)).unwrap().permissions().mode() & 0o7777
}

#[tokio::test]
async fn every_compression_is_told_by_its_bytes_and_may_have_several_streams() {
    type Compress = fn(&[u8]) -> Vec<u8>;
    let compressions: [Compress; 5] = [
        <[u8]>::to_vec,
        |bytes| all(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast())),
        |bytes| all(bzip2::read::BzEncoder::new(bytes, bzip2::Compression::fast())),
        |bytes| all(liblzma::read::XzEncoder::new(bytes, 0)),
        |bytes| zstd::encode_all(bytes, 1).unwrap(),
    ];
    let node = Node::new().await;
    for (index, compress) in compressions.into_iter().enumerate() {
        let tar = tar(&[(Regular, "BZh-readme", "no"), (Regular, "./tool", &index.to_string())]);
        let archive = [compress(&tar[..700]), compress(&tar[700..])].concat();
        node.install(&release(&archive, Some("tool"))).await.unwrap();
        assert_eq!((node.read("/opt/tool"), mode(&node, "/opt/tool")), (index.to_string(), 0o755));
    }
}

#[tokio::test]
async fn a_lone_compressed_file_is_unpacked_and_nothing_else_passes_for_one() {
    let gzip = |bytes: &[u8]| all(flate2::read::GzEncoder::new(bytes, flate2::Compression::fast()));
    let spec = |body: &[u8]| download(&[Server::answering(ok(body)).url("/tool.gz")], body);
    let node = Node::new().await;
    node.install(&spec(&gzip(b"program"))).await.unwrap();
    assert_eq!(node.read("/opt/tool"), "program");

    let bomb = zstd::encode_all(std::io::repeat(0).take(129 << 20), 1).unwrap();
    for (body, cause) in [
        (b"<html>".to_vec(), "not compressed"),
        (gzip(&tar(&[(Regular, "tool", "")])), "format: archive"),
        (gzip(&[7; 9999])[..30].to_vec(), "cannot be unpacked"),
        (bomb, "limit"),
    ] {
        let failure = node.install(&spec(&body)).await.unwrap_err();
        assert!(
            failure.reason == Reason::BadArtifact && failure.message.contains(cause),
            "{failure}"
        );
    }
    assert_eq!(node.read("/opt/tool"), "program");
}

#[tokio::test]
async fn enough_files_for_several_threads_are_installed_undone_and_removed() {
    let names = Vec::from_iter((0..1200).map(|it| format!("{}/{it}", it / 100)));
    let version =
        |text| release(&tar(&Vec::from_iter(names.iter().map(|it| (Regular, &**it, text)))), None);
    let (node, mut broken) = (Node::new().await, version("2"));
    broken["hooks"] = json!({"validate": {"command": ["false"]}});
    node.install(&version("1")).await.unwrap();
    assert_eq!(node.install(&broken).await.unwrap_err().reason, Reason::HookFailed);
    assert!(names.iter().all(|name| node.read(&format!("/opt/tool/{name}")) == "1"));
    assert_eq!(node.names_in("root/opt/tool/7").len(), 100);
    node.remove().await;
    assert!(!node.path("/opt/tool").exists());
}

#[tokio::test]
async fn a_folder_comes_with_its_links_and_long_names_and_without_metadata() {
    let long = "n".repeat(200);
    let archive = tar(&[
        (XGlobalHeader, "pax_global_header", "13 comment=a\n"),
        (Regular, "v1/libexec/real", "linked"),
        (Directory, "v1/bin/empty/", ""),
        (Regular, "v1/bin/._hard", "macOS"),
        (Link, "v1/bin/hard", "v1/libexec/real"),
        (Symlink, "v1/bin/soft", "hard"),
        (GNULongName, "././@LongLink", &format!("v1/bin/{long}\0")),
        (Regular, "v1/bin/nnn", "long"),
    ]);
    let (node, mut spec) = (Node::new().await, release(&archive, Some("bin")));
    spec["artifacts"][0]["stripComponents"] = json!(1);
    spec["files"][0]["mode"] = json!("0640");
    node.install(&spec).await.unwrap();

    assert_eq!(node.names_in("root/opt/tool"), ["empty", "hard", &long, "soft"]);
    assert!(node.path("/opt/tool/soft").is_symlink());
    assert_eq!(node.read("/opt/tool/soft"), "linked");
    assert_eq!((mode(&node, "/opt/tool/hard"), mode(&node, "/opt/tool/empty")), (0o640, 0o755));
    node.remove().await;
    assert!(node.names_in("root").is_empty());
}

#[tokio::test]
async fn a_zip_keeps_its_modes_and_links() {
    let options = SimpleFileOptions::default();
    let archive = zip(|zip| {
        zip.add_directory("bin", options).unwrap();
        zip.start_file("bin/tool", options.unix_permissions(0o750)).unwrap();
        zip.write_all(b"zipped").unwrap();
        zip.add_symlink("latest", "bin/tool", options).unwrap();
        zip.start_file("__MACOSX/bin/._tool", options).unwrap();
    });
    let node = Node::new().await;
    node.install(&release(&archive, None)).await.unwrap();
    assert_eq!(node.names_in("root/opt/tool"), ["bin", "latest"]);
    assert_eq!(
        (&*node.read("/opt/tool/latest"), mode(&node, "/opt/tool/latest")),
        ("zipped", 0o750)
    );
}

#[tokio::test]
async fn a_bad_entry_is_refused_though_nobody_wants_it() {
    let node = Node::new().await;
    for (entry, words) in [
        ((Regular, "../outside", "x"), "has .. in its name"),
        ((Regular, "/outside", "x"), "absolute name"),
        ((Symlink, "link", "../outside"), "points outside"),
        ((Link, "link", "../outside"), "hard link"),
        ((Char, "device", ""), "a device"),
        ((GNULongName, "././@LongLink", &"n".repeat(2 << 20)), "headers are larger"),
    ] {
        let spec = release(&tar(&[(Regular, "tool", "fine"), entry]), Some("tool"));
        node.refuses(&spec, Reason::BadArtifact, words).await;
    }
    let archive = zip(|zip| zip.start_file("../outside", SimpleFileOptions::default()).unwrap());
    node.refuses(&release(&archive, None), Reason::BadArtifact, "has .. in its name").await;
}

#[tokio::test]
async fn a_huge_expansion_is_refused_by_its_header() {
    let archive = zstd::encode_all(&header(Regular, "zeros", "", 1 << 30)[..], 1).unwrap();
    let words = "expands to more than 128.0 MiB";
    Node::new().await.refuses(&release(&archive, Some("tool")), Reason::BadArtifact, words).await;
}

#[tokio::test]
async fn a_zip_entry_is_held_to_its_stated_size() {
    let mut archive = zip(|zip| {
        zip.start_file("tool", SimpleFileOptions::default()).unwrap();
        zip.write_all(&[0; 100_000]).unwrap();
    });
    let central_header = archive.windows(4).position(|magic| magic == b"PK\x01\x02").unwrap();
    archive[central_header + 24..][..4].copy_from_slice(&9u32.to_le_bytes());
    Node::new()
        .await
        .refuses(&release(&archive, None), Reason::BadArtifact, "cannot be unpacked")
        .await;
}

#[tokio::test]
async fn a_decoder_gets_only_so_much_memory() {
    let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
    encoder.window_log(28).unwrap();
    encoder.write_all(&tar(&[(Regular, "tool", "fine")])).unwrap();
    let spec = release(&encoder.finish().unwrap(), None);
    Node::new().await.refuses(&spec, Reason::BadArtifact, "too much memory").await;
}

#[tokio::test]
async fn what_is_not_the_expected_archive_is_described() {
    let (node, tar) = (Node::new().await, tar(&[(Regular, "bin/tool", "some text")]));
    for (archive, words) in [
        (&b"<!DOCTYPE html>"[..], "neither a zip nor a tar, and starts with \"<!DOCTYPE html>\""),
        (&tar[..515], "ends in the middle of \"bin/tool\""),
        (&tar, "artifact bundle: it has no member \"tool\"; it has bin/tool"),
    ] {
        node.refuses(&release(archive, Some("tool")), Reason::BadArtifact, words).await;
    }
}

fn files_of(archive: &[u8]) -> Result<Vec<(String, u32)>, refit_host::Failure> {
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(archive).unwrap();
    refit_archive::files(&file).map_err(Into::into)
}

#[test]
fn a_zips_directory_is_not_read_past_the_limit() {
    let one = zip(|zip| zip.start_file("n".repeat(60_000), SimpleFileOptions::default()).unwrap());
    let start = one.windows(4).position(|magic| magic == b"PK\x01\x02").unwrap();
    let (entry, end) = one[start..].split_at(one.len() - start - 22);
    let mut end = end.to_vec();
    end[8..12].copy_from_slice([600_u16; 2].map(u16::to_le_bytes).as_flattened());
    let refusal = files_of(&[&one[..start], &entry.repeat(600), &end].concat()).unwrap_err();
    assert!(refusal.message.contains("headers are larger"), "{refusal}");
}

#[test]
fn a_mangled_archive_is_refused_as_one_or_lists_only_safe_names() {
    let sparse = "22 GNU.sparse.major=1\n25 GNU.sparse.realsize=9\n23 GNU.sparse.name=d/s\n";
    let tar = tar(&[
        (EntryType::XHeader, "x", sparse),
        (Regular, "GNUSparseFile.0/s", &format!("{:\0<512}abc", "1\n2\n3\n")),
        (GNULongName, "././@LongLink", "d/long\0"),
        (Symlink, "d/l", "s"),
    ]);
    let zip = zip(|zip| {
        zip.start_file("d/s", SimpleFileOptions::default()).unwrap();
        zip.write_all(b"abc").unwrap();
        zip.add_symlink("d/long", "s", SimpleFileOptions::default()).unwrap();
    });
    let samples = [zstd::encode_all(&tar[..], 1).unwrap(), tar, zip];
    assert!(samples.iter().all(|sample| files_of(sample).unwrap()[0].0 == "d/s"));
    refit_mangle::bytes(&samples, |archive| match files_of(archive) {
        Ok(files) => assert!(files.iter().all(|(name, mode)| {
            *mode <= 0o777 && name.split('/').all(|part| !["", ".", ".."].contains(&part))
        })),
        Err(failure) => assert_eq!(failure.reason, Reason::BadArtifact),
    });
}

#[tokio::test]
async fn folders_get_the_owner_of_their_files_with_or_without_entries_of_their_own() {
    let (node, archive) = (Node::new().await, tar(&[(Regular, "bin/tool", "")]));
    let me = rustix::process::geteuid().as_raw();
    for owner in [Some(1234), Some(4321), None] {
        let mut spec = release(&archive, None);
        spec["files"][0]["owner"] = json!(owner.map(|id| format!("{id}:{id}")));
        node.install(&spec).await.unwrap();
        let owners = ["/opt", "/opt/tool", "/opt/tool/bin", "/opt/tool/bin/tool"]
            .map(|path| fs::metadata(node.path(path)).unwrap().uid());
        // Only root can give a file away.
        let owner = owner.filter(|_| me == 0).unwrap_or(me);
        assert_eq!(owners, [me, owner, owner, owner]);
    }
}

#[tokio::test]
async fn folders_count_against_the_limits_though_the_archive_does_not_list_them() {
    let names = Vec::from_iter((0..300).map(|it| format!("{it}/{}file\0", "d/".repeat(900))));
    let entries = names.iter().flat_map(|it| [(GNULongName, "long", &**it), (Regular, "a", "")]);
    let spec = release(&tar(&Vec::from_iter(entries)), None);
    Node::new().await.refuses(&spec, Reason::BadArtifact, "more than the limit of").await;
}
