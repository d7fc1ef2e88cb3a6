//! Reads that say when their bytes arrived. Linux knows; elsewhere the caller stamps the read.

pub use system::{packets_received, receive, request_stamps};

pub struct Received {
    pub len: usize,
    /// When the kernel received the last packet of this read, in nanoseconds of the wall clock.
    pub stamp_ns: Option<i64>,
}

#[cfg(all(target_os = "linux", not(feature = "portable-clock")))]
mod system {
    use std::io::{self, IoSliceMut};
    use std::net::TcpStream;
    use std::os::fd::{AsFd, AsRawFd};

    use nix::sys::socket::{self, ControlMessageOwned, MsgFlags, sockopt};
    use nix::sys::time::TimeValLike;

    use super::Received;

    /// Room for one timestamp message, aligned as its header must be.
    #[repr(align(8))]
    struct ControlBuffer([u8; 64]);

    pub fn request_stamps(stream: &impl AsFd) {
        // A sandbox may refuse. Reads then carry no stamp, and each request's record says so.
        let _ = socket::setsockopt(stream, sockopt::ReceiveTimestampns, &true);
    }

    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<Received> {
        let mut control = ControlBuffer([0; 64]);
        let mut slices = [IoSliceMut::new(buffer)];
        let message = socket::recvmsg::<()>(
            stream.as_raw_fd(),
            &mut slices,
            Some(&mut control.0),
            MsgFlags::empty(),
        )?;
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
        // SAFETY: `tcp_info` is plain integers, for which zeros are valid.
        let mut info: libc::tcp_info = unsafe { std::mem::zeroed() };
        let mut len = size_of_val(&info) as libc::socklen_t;
        let address = (&raw mut info).cast();
        // SAFETY: the kernel writes at most `len` bytes to `info`.
        let status = unsafe {
            libc::getsockopt(
                stream.as_raw_fd(),
                libc::IPPROTO_TCP,
                libc::TCP_INFO,
                address,
                &mut len,
            )
        };
        (status == 0 && info.tcpi_data_segs_in > 0).then_some(info.tcpi_data_segs_in)
    }
}

#[cfg(any(not(target_os = "linux"), feature = "portable-clock"))]
mod system {
    use std::io::{self, Read};
    use std::net::TcpStream;
    use std::os::fd::AsFd;

    use super::Received;

    pub fn request_stamps(_: &impl AsFd) {}

    pub fn receive(mut stream: &TcpStream, buffer: &mut [u8]) -> io::Result<Received> {
        Ok(Received {
            len: stream.read(buffer)?,
            stamp_ns: None,
        })
    }

    pub fn packets_received(_: &TcpStream) -> Option<u32> {
        None
    }
}
