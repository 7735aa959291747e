//! A backup's settings.

/// How [`Engine::backup`](crate::Engine::backup) works.
#[derive(Clone, Debug)]
#[must_use]
pub struct BackupConfig {
    pub(crate) bytes_per_second: Option<u64>,
}

impl Default for BackupConfig {
    fn default() -> Self {
        Self { bytes_per_second: Some(100 << 20) }
    }
}

impl BackupConfig {
    /// The most that it copies in a second, so that it leaves the disk to the writer. The default is
    /// 100 MiB. `None`, or zero, is no limit.
    pub fn bytes_per_second(self, bytes: Option<u64>) -> Self {
        Self { bytes_per_second: bytes.filter(|&bytes| bytes > 0) }
    }
}
