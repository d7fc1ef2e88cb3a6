//! Reads that say when their bytes arrived. Linux knows; elsewhere the caller stamps the read.

pub struct Received {
    pub len: usize,
    /// When the kernel received the last packet of this read, in nanoseconds of the wall clock.
    pub stamp_ns: Option<i64>,
}

#[cfg(target_os = "linux")]
#[cfg(not(feature = "portable-clock"))]
pub use linux::{packets_received, receive, request_stamps};
#[cfg(any(not(target_os = "linux"), feature = "portable-clock"))]
pub use portable::{packets_received, receive, request_stamps};

#[cfg(target_os = "linux")]
#[cfg(not(feature = "portable-clock"))]
mod linux {
    use std::io::{self, IoSliceMut};
    use std::os::fd::{AsRawFd, RawFd};

    use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, sockopt};
    use nix::sys::time::TimeValLike;
    use tokio::net::TcpStream;

    use super::Received;

    /// Room for one timestamp message, aligned as its header must be.
    #[repr(align(8))]
    struct Control([u8; 64]);

    pub fn request_stamps(stream: &TcpStream) {
        // A sandbox may refuse. Reads then carry no stamp, and each request's record says so.
        let _ = socket::setsockopt(stream, sockopt::ReceiveTimestampns, &true);
    }

    pub fn receive(socket: RawFd, buffer: &mut [u8]) -> io::Result<Received> {
        let (mut control, mut slices) = (Control([0; 64]), [IoSliceMut::new(buffer)]);
        let message =
            socket::recvmsg::<()>(socket, &mut slices, Some(&mut control.0), MsgFlags::empty())?;
        let stamp_ns = message.cmsgs()?.find_map(|item| match item {
            ControlMessageOwned::ScmTimestampns(stamp) => Some(stamp.num_nanoseconds()),
            _ => None,
        });
        Ok(Received {
            len: message.bytes,
            stamp_ns,
        })
    }

    /// How many packets with data this socket has received.
    #[allow(unsafe_code)]
    pub fn packets_received(stream: &TcpStream) -> Option<u32> {
        let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
        // SAFETY: `tcp_info` is plain integers, for which zeros are valid, and the kernel writes at most `len` bytes.
        let (status, info) = unsafe {
            let mut info: libc::tcp_info = std::mem::zeroed();
            (
                libc::getsockopt(
                    stream.as_raw_fd(),
                    libc::IPPROTO_TCP,
                    libc::TCP_INFO,
                    (&raw mut info).cast(),
                    &mut len,
                ),
                info,
            )
        };
        (status == 0 && info.tcpi_data_segs_in > 0).then_some(info.tcpi_data_segs_in)
    }
}

#[cfg(any(not(target_os = "linux"), feature = "portable-clock"))]
mod portable {
    use std::io;
    use std::os::fd::RawFd;

    use nix::sys::socket::{self, MsgFlags};
    use tokio::net::TcpStream;

    use super::Received;

    pub fn request_stamps(_: &TcpStream) {}

    pub fn receive(socket: RawFd, buffer: &mut [u8]) -> io::Result<Received> {
        Ok(Received {
            len: socket::recv(socket, buffer, MsgFlags::empty())?,
            stamp_ns: None,
        })
    }

    pub fn packets_received(_: &TcpStream) -> Option<u32> {
        None
    }
}
