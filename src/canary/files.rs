//! Scans files, directories and archives for markers.

use std::cell::Cell;
use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Cursor, Read, Seek};
use std::path::Path;

use flate2::read::{DeflateDecoder, MultiGzDecoder};
use zip::ZipArchive;

use super::compression::{Compression, SAMPLE_SIZE, SignatureSearch, detect_compression};
use super::encoding::EncodingSet;
use super::scanner::{MarkerScanner, ScanResult};

/// The number of leading bytes read to detect a zip file.
const HEADER_LENGTH: u64 = 512;
/// The cost of one zip entry, in bytes of the budget.
const ZIP_ENTRY_COST: u64 = 512;
const READ_BUFFER_SIZE: usize = 64 << 10;
const MAX_DEPTH: usize = 8;
/// A larger zip that is not seekable is scanned as a stream, without its entry names.
const MAX_ZIP_IN_MEMORY: u64 = 16 << 20;
/// A file may decompress to this many bytes, plus `BUDGET_PER_INPUT_BYTE` for each of its own. That
/// exceeds deflate's maximum ratio, so only nested or overlapping archives reach the limit.
const BASE_BUDGET: u64 = 256 << 20;
const BUDGET_PER_INPUT_BYTE: u64 = 1100;

/// The result for one file, or one member of an archive.
#[derive(Debug)]
pub struct FileScanResult {
    /// The path, with `!` before each archive member's name.
    pub name: String,
    /// True if the matches are in `name` rather than in the content.
    pub is_in_name: bool,
    /// Offsets are in decompressed bytes.
    pub scan_result: ScanResult,
    pub byte_count: u64,
    /// Why the file was not read in full. If set, the result is also marked incomplete.
    pub error: Option<FileScanError>,
}

#[derive(Debug, thiserror::Error)]
pub enum FileScanError {
    #[error("{0}")]
    Unreadable(io::Error),
    /// The cause is omitted, because an archive reader's message may quote the content.
    #[error("the archive is corrupt, encrypted, or uses an unsupported compression method")]
    CorruptArchive,
    #[error("it exceeds the limit on decompressed size or nesting depth")]
    LimitExceeded,
    #[error("a compressed part is corrupt, exceeds a limit, or has an unsupported format")]
    UnreadableCompressedPart,
    #[error("it contains compressed data in a format that is not decoded: decompress it first")]
    UnsupportedCompression,
}

/// Receives a scan's content and results. Implemented for closures that take a result.
pub trait FileScanObserver {
    /// Receives the next decompressed bytes of the current file.
    fn on_content(&mut self, _bytes: &[u8]) {}

    fn on_result(&mut self, result: FileScanResult);
}

impl<F: FnMut(FileScanResult)> FileScanObserver for F {
    fn on_result(&mut self, result: FileScanResult) {
        self(result);
    }
}

/// Scans a file, or every file under a directory. Follows symbolic links, and visits each directory
/// once.
pub fn scan_path(scanner: &MarkerScanner, path: &Path, observer: &mut impl FileScanObserver) {
    let budget = ByteBudget::default();
    let mut walker = FileWalker::new(scanner, observer, &budget);
    let mut visited = HashSet::new();
    let mut pending = vec![path.to_path_buf()];
    while let Some(current_path) = pending.pop() {
        let location = FileLocation::from_name(&current_path.to_string_lossy());
        walker.scan_name(
            &location,
            current_path
                .file_name()
                .unwrap_or_default()
                .as_encoded_bytes(),
        );
        let result = fs::metadata(&current_path).and_then(|metadata| {
            if metadata.is_dir() {
                if visited.insert(fs::canonicalize(&current_path)?) {
                    let entries = fs::read_dir(&current_path)?.map(|entry| Ok(entry?.path()));
                    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
                    entries.sort_unstable();
                    pending.extend(entries.into_iter().rev());
                }
            } else if metadata.is_file() {
                walker.scan_file(&location, File::open(&current_path)?, metadata.len())?;
            } else if current_path == path {
                // A pipe or device may never end, so it is read only if it is `path` itself.
                walker.scan_source(&location, &mut File::open(&current_path)?);
            }
            Ok(())
        });
        if let Err(error) = result {
            walker.report_error(&location, FileScanError::Unreadable(error));
        }
    }
}

/// Scans input that has no path, such as standard input.
pub fn scan_reader(
    scanner: &MarkerScanner,
    name: &str,
    mut reader: impl Read,
    observer: &mut impl FileScanObserver,
) {
    FileWalker::new(scanner, observer, &ByteBudget::default())
        .scan_source(&FileLocation::from_name(name), &mut reader);
}

struct FileLocation {
    name: String,
    /// The extension of `name` in lower case. Empty once the compression that it names is decoded.
    extension: String,
    encodings: EncodingSet,
    depth: usize,
}

impl FileLocation {
    fn from_name(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            extension: get_extension(name),
            encodings: EncodingSet::default(),
            depth: 0,
        }
    }

    fn to_nested(&self, encoding: EncodingSet, member: Option<&[u8]>) -> Self {
        let name = match member {
            Some(member) => format!("{}!{}", self.name, String::from_utf8_lossy(member)),
            None => self.name.clone(),
        };
        Self {
            extension: member.map_or_else(String::new, |_| get_extension(&name)),
            name,
            encodings: self.encodings.union(encoding),
            depth: self.depth + 1,
        }
    }
}

/// The bytes that the current file may still decompress to; `None` once the limit is exceeded.
#[derive(Default)]
struct ByteBudget(Cell<Option<u64>>);

impl ByteBudget {
    fn reset(&self) {
        self.0.set(Some(BASE_BUDGET));
    }

    fn credit_input(&self, byte_count: u64) {
        let increment = byte_count.saturating_mul(BUDGET_PER_INPUT_BYTE);
        self.0
            .update(|remaining| Some(remaining?.saturating_add(increment)));
    }

    fn charge_output(&self, byte_count: u64) -> io::Result<()> {
        self.0
            .update(|remaining| remaining?.checked_sub(byte_count));
        if self.is_exceeded() {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        Ok(())
    }

    fn is_exceeded(&self) -> bool {
        self.0.get().is_none()
    }
}

/// Calls `on_read` with the length of each read, and propagates its error.
struct MeteredReader<R, F> {
    reader: R,
    on_read: F,
}

impl<R: Read, F: FnMut(u64) -> io::Result<()>> Read for MeteredReader<R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.reader.read(buffer)?;
        (self.on_read)(length as u64).map(|()| length)
    }
}

struct FileWalker<'a> {
    scanner: &'a MarkerScanner,
    observer: &'a mut dyn FileScanObserver,
    budget: &'a ByteBudget,
    buffer: Vec<u8>,
}

impl<'a> FileWalker<'a> {
    fn new(
        scanner: &'a MarkerScanner,
        observer: &'a mut dyn FileScanObserver,
        budget: &'a ByteBudget,
    ) -> Self {
        Self {
            scanner,
            observer,
            budget,
            buffer: vec![0; READ_BUFFER_SIZE],
        }
    }

    fn scan_file(
        &mut self,
        location: &FileLocation,
        mut file: File,
        length: u64,
    ) -> io::Result<()> {
        let mut header = Vec::new();
        (&mut file).take(HEADER_LENGTH).read_to_end(&mut header)?;
        if is_zip(&header) {
            self.budget.reset();
            self.budget.credit_input(length);
            return self.scan_zip(location, BufReader::new(file));
        }
        self.scan_source(location, &mut Cursor::new(header).chain(file));
        Ok(())
    }

    fn scan_source(&mut self, location: &FileLocation, reader: &mut dyn Read) {
        let budget = self.budget;
        budget.reset();
        let on_read = |length| {
            budget.credit_input(length);
            Ok(())
        };
        self.scan_stream(location, &mut MeteredReader { reader, on_read });
    }

    /// Detects a stream's format from its first bytes, and scans it.
    fn scan_stream(&mut self, location: &FileLocation, reader: &mut dyn Read) {
        let budget = self.budget;
        let mut reader = MeteredReader {
            reader,
            on_read: |length| budget.charge_output(length),
        };
        let mut header = Vec::new();
        let mut read_result = (&mut reader)
            .take(SAMPLE_SIZE as u64)
            .read_to_end(&mut header);
        if read_result.is_ok() && is_zip(&header) {
            read_result = (&mut reader)
                .take(MAX_ZIP_IN_MEMORY)
                .read_to_end(&mut header);
        }
        let result = match read_result {
            _ if location.depth > MAX_DEPTH => {
                return self.report_error(location, FileScanError::LimitExceeded);
            }
            Err(error) => {
                let scan_error = self.classify_error(error);
                return self.scan_content(location, &mut header.as_slice(), Some(scan_error));
            }
            Ok(length) if is_zip(&header) && (length as u64) < MAX_ZIP_IN_MEMORY => {
                self.scan_zip(location, Cursor::new(header))
            }
            Ok(_) => self.unpack_stream(location, &header, &mut header.as_slice().chain(reader)),
        };
        if let Err(error) = result {
            self.report_error(location, self.classify_error(error));
        }
    }

    fn unpack_stream(
        &mut self,
        location: &FileLocation,
        header: &[u8],
        input: &mut dyn Read,
    ) -> io::Result<()> {
        if matches!(header.get(257..263), Some(b"ustar\0" | b"ustar ")) {
            return self.scan_tar(location, input);
        }
        let compression = detect_compression(header, &location.extension);
        let (encoding, mut decoder): (_, Box<dyn Read + '_>) = match compression {
            Some(Compression::Gzip) => (EncodingSet::GZIP, Box::new(MultiGzDecoder::new(input))),
            Some(Compression::Zstd) => (EncodingSet::ZSTD, Box::new(zstd::Decoder::new(input)?)),
            Some(Compression::Brotli) => (
                EncodingSet::BROTLI,
                Box::new(brotli::Decompressor::new(input, READ_BUFFER_SIZE)),
            ),
            Some(Compression::Deflate) => {
                (EncodingSet::DEFLATE, Box::new(DeflateDecoder::new(input)))
            }
            Some(Compression::Unsupported) | None => {
                let scan_error = compression.map(|_| FileScanError::UnsupportedCompression);
                self.scan_content(location, input, scan_error);
                return Ok(());
            }
        };
        self.scan_stream(&location.to_nested(encoding, None), &mut decoder);
        Ok(())
    }

    fn scan_tar(&mut self, location: &FileLocation, reader: &mut dyn Read) -> io::Result<()> {
        let mut archive = tar::Archive::new(reader);
        // Concatenated archives have zero blocks between them.
        archive.set_ignore_zeros(true);
        // Use raw entries, because the tar crate would buffer a long-name entry of any size.
        let mut long_name = None;
        for entry in archive.entries()?.raw(true) {
            let mut entry = entry?;
            let entry_type = entry.header().entry_type();
            if entry_type.is_gnu_longname() {
                let mut name = Vec::new();
                (&mut entry)
                    .take(READ_BUFFER_SIZE as u64)
                    .read_to_end(&mut name)?;
                name.pop_if(|last| *last == 0);
                long_name = Some(name);
                continue;
            }
            let name = long_name
                .take()
                .unwrap_or_else(|| entry.path_bytes().into_owned());
            self.scan_member(location, EncodingSet::TAR, &name, &mut entry);
        }
        Ok(())
    }

    fn scan_zip(
        &mut self,
        location: &FileLocation,
        mut reader: impl Read + Seek,
    ) -> io::Result<()> {
        let Ok(mut archive) = ZipArchive::new(&mut reader) else {
            // A truncated zip has no central directory, but its first entries are still readable.
            reader.rewind()?;
            self.scan_content(location, &mut reader, Some(FileScanError::CorruptArchive));
            return Ok(());
        };
        self.scan_name(location, archive.comment());
        for index in 0..archive.len() {
            // Charge for every entry, so that empty ones also count against the budget.
            self.budget.charge_output(ZIP_ENTRY_COST)?;
            match archive.by_index(index) {
                Ok(mut entry) => {
                    let name = entry.name_raw().to_vec();
                    self.scan_member(location, EncodingSet::ZIP, &name, &mut entry);
                }
                Err(_) => self.report_error(location, FileScanError::CorruptArchive),
            }
        }
        Ok(())
    }

    fn scan_member(
        &mut self,
        archive_location: &FileLocation,
        encoding: EncodingSet,
        name: &[u8],
        reader: &mut dyn Read,
    ) {
        let location = archive_location.to_nested(encoding, Some(name));
        self.scan_name(&location, name);
        self.scan_stream(&location, reader);
    }

    /// Scans bytes without unpacking them. `known_error` says why they are not the whole content.
    fn scan_content(
        &mut self,
        location: &FileLocation,
        reader: &mut dyn Read,
        known_error: Option<FileScanError>,
    ) {
        let mut signatures = SignatureSearch::default();
        let mut scan = self.scanner.start_scan();
        let mut byte_count = 0;
        let result = loop {
            match reader.read(&mut self.buffer) {
                Ok(0) => break Ok(()),
                Ok(length) => {
                    byte_count += length as u64;
                    scan.feed(&self.buffer[..length]);
                    signatures.feed(&self.buffer[..length]);
                    self.observer.on_content(&self.buffer[..length]);
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => break Err(error),
            }
        };
        let (scan_result, decoded_bytes) = scan.finish_with_decoded_bytes();
        let scan_error = match result.and(self.budget.charge_output(decoded_bytes)) {
            Err(error) => Some(self.classify_error(error)),
            Ok(()) => known_error
                .or(signatures
                    .has_match
                    .then_some(FileScanError::UnsupportedCompression))
                .or(scan_result
                    .is_incomplete
                    .then_some(FileScanError::UnreadableCompressedPart)),
        };
        self.report_result(location, false, scan_result, byte_count, scan_error);
    }

    fn scan_name(&mut self, location: &FileLocation, name: &[u8]) {
        let matches = self.scanner.scan_bytes(name).matches;
        if !matches.is_empty() {
            self.report_result(
                location,
                true,
                ScanResult {
                    matches,
                    is_incomplete: false,
                },
                0,
                None,
            );
        }
    }

    fn classify_error(&self, error: io::Error) -> FileScanError {
        match error.raw_os_error() {
            _ if self.budget.is_exceeded() => FileScanError::LimitExceeded,
            Some(_) => FileScanError::Unreadable(error),
            None => FileScanError::CorruptArchive,
        }
    }

    fn report_error(&mut self, location: &FileLocation, scan_error: FileScanError) {
        self.report_result(location, false, ScanResult::default(), 0, Some(scan_error));
    }

    fn report_result(
        &mut self,
        location: &FileLocation,
        is_in_name: bool,
        mut scan_result: ScanResult,
        byte_count: u64,
        scan_error: Option<FileScanError>,
    ) {
        scan_result.is_incomplete |= scan_error.is_some();
        for scan_match in &mut scan_result.matches {
            scan_match.encodings = scan_match.encodings.union(location.encodings);
        }
        self.observer.on_result(FileScanResult {
            name: location.name.clone(),
            is_in_name,
            scan_result,
            byte_count,
            error: scan_error,
        });
    }
}

fn is_zip(header: &[u8]) -> bool {
    header.starts_with(b"PK\x03\x04")
}

fn get_extension(name: &str) -> String {
    let extension = Path::new(name).extension().unwrap_or_default();
    extension.to_string_lossy().to_ascii_lowercase()
}
