//! What is particular to capture by the node agent: its absence, its limits, and pods that misbehave towards it.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{ErrorKind, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use hickory_proto::op::ResponseCode;
use hickory_proto::rr::RecordType;
use outrider_control::node::{DONE, MAX_GROUPS, MAX_SOCKETS, Request, SOCKET};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags,
};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};
use rustix::thread::CapabilitySet;
use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::TcpStream;

use super::network::*;
use super::node::keep_only;
use super::{ONLY_API, client, escapes};
use crate::support::*;

const WAITING: &str = "waiting for the node agent";

async fn readiness() -> String {
    let mut probe = TcpStream::connect("127.0.0.1:17020").await.unwrap();
    write(&mut probe, "GET /readyz HTTP/1.0\r\n\r\n").await;
    read_rest(&mut probe).await
}

async fn assert_guarded(sidecar: &Program) {
    let mut client = client(sidecar, at(API[0], 443), Wire::Tls, "api.test").await;
    client.post("hello").await.assert(200, "hello");
    assert_eq!(client.post(token()).await.status, 403);
}

#[tokio::test]
async fn a_pod_that_starts_before_the_node_agent_waits_says_why_and_then_runs() {
    let Some(mut network) = Network::captured(By::NodeAgent) else { return };
    network.node.stop();
    let (mut sidecar, _upstream) = (network.launch(ONLY_API, &[]), network.echo(at(API[0], 443)));
    sidecar.wait_for_log(WAITING).await;
    assert!(readiness().await.contains("503"));

    network.start_node_agent();
    sidecar.wait_for_log("ready").await;
    assert!(readiness().await.contains("200 OK"));
    assert_guarded(&sidecar).await;
}

#[tokio::test]
async fn a_running_sidecar_fails_no_request_while_the_node_agent_restarts_or_is_away() {
    let Some(mut network) = Network::captured(By::NodeAgent) else { return };
    let reply_and_close = |_| std::future::ready(reply(&[("connection", "close")], full("hello")));
    let upstream = Upstream::on(network.tcp(at(API[0], 80)), &["http/1.1"], reply_and_close);
    let sidecar = network.sidecar(HOST_ONLY).await;
    // Each request takes a new connection, and each name a new query: more of both than the node agent marked sockets.
    let (rounds, at_once) = (3, MAX_SOCKETS / 2);
    for round in 0..rounds {
        let turn = async |number| {
            client(&sidecar, at(API[0], 80), Wire::Plain, "api.test").await.post("hello").await.assert(200, "hello");
            let name = format!("n{round}x{number}.test");
            assert_eq!(lookup(API[0], &name, RecordType::A, false).await, Err(ResponseCode::NXDomain));
        };
        let fault = async { if round == 1 { network.start_node_agent() } else { network.node.stop() } };
        tokio::join!(futures_util::future::join_all((0..at_once).map(turn)), fault);
    }
    assert_eq!(upstream.connections(), rounds * at_once);
    // A query whose reply is slow is sent again.
    let asked: BTreeSet<_> = network.asked.lock().iter().filter(|name| name.starts_with('n')).cloned().collect();
    assert_eq!(asked.len(), rounds * at_once);
}

#[tokio::test]
async fn a_sidecar_that_restarts_while_the_node_agent_is_away_lets_nothing_out() {
    let Some(mut network) = Network::captured(By::NodeAgent) else { return };
    let (mut sidecar, upstream) = (network.sidecar(ONLY_API).await, network.echo(at(API[0], 443)));
    network.node.stop();
    sidecar.signal(Signal::KILL);
    sidecar.exit().await;
    sidecar.relaunch();
    sidecar.wait_for_log(WAITING).await;
    for address in API {
        assert!(soon(TcpStream::connect(at(address, 443))).await.is_err());
    }
    assert_eq!(escapes::leaks(&network, 4000, false).await, [""; 0]);
    assert_eq!(upstream.connections(), 0);

    network.start_node_agent();
    sidecar.wait_for_log("ready").await;
    assert_guarded(&sidecar).await;
}

#[tokio::test]
async fn a_sidecar_does_not_take_the_node_agents_word_for_its_rules() {
    let Some(mut network) = Network::captured(By::NodeAgent) else { return };
    network.node.stop();
    let mut sidecar = network.launch(ONLY_API, &[]);
    let path = sidecar.path("state").join(SOCKET);
    for (marks, complaint) in [(false, "left a socket unmarked"), (true, "an unmarked connection was not captured")] {
        until(|| path.exists()).await;
        let call = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        call.connect(&SockAddr::unix(&path).unwrap()).unwrap();
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MAX_SOCKETS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        rustix::net::recvmsg(&call, &mut [IoSliceMut::new(&mut [0; 64])], &mut control, RecvFlags::CMSG_CLOEXEC)
            .unwrap();
        let Some(RecvAncillaryMessage::ScmRights(sockets)) = control.drain().next() else { panic!("no sockets") };
        sockets.filter(|_| marks).for_each(|socket| Socket::from(socket).set_mark(0xbd).unwrap());
        call.send(DONE.as_bytes()).unwrap();
        sidecar.wait_for_log(complaint).await;
        assert!(readiness().await.contains("503"));
    }
}

/// Plays a sidecar.
struct Caller(Socket);

impl Caller {
    fn listen(path: &Path) -> Self {
        let listener = Socket::new(Domain::UNIX, Type::SEQPACKET, None).unwrap();
        // By way of the folder's descriptor, since a socket's path must be short.
        let folder = File::open(path.parent().unwrap()).unwrap();
        let short = Path::new(&format!("/proc/self/fd/{}", folder.as_raw_fd())).join(path.file_name().unwrap());
        listener.bind(&SockAddr::unix(short).unwrap()).unwrap();
        listener.listen(1).unwrap();
        listener.set_read_timeout(Some(DEADLINE)).unwrap();
        Self(listener)
    }

    /// Waits for the node agent's call.
    fn accept(&self) -> Socket {
        self.0.accept().unwrap().0
    }
}

fn send(call: Socket, bytes: &[u8], descriptors: &[OwnedFd]) -> Socket {
    let descriptors: Vec<_> = descriptors.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(253))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    assert!(control.push(SendAncillaryMessage::ScmRights(&descriptors)));
    rustix::net::sendmsg(&call, &[IoSlice::new(bytes)], &mut control, SendFlags::empty()).unwrap();
    call
}

fn answer(mut call: Socket) -> String {
    let mut answer = [0; 1024];
    call.set_read_timeout(Some(DEADLINE)).unwrap();
    let length = call.read(&mut answer).unwrap();
    String::from_utf8(answer[..length].to_vec()).unwrap()
}

fn socket(domain: Domain, kind: Type, protocol: i32) -> OwnedFd {
    Socket::new(domain, kind, Some(protocol.into())).unwrap().into()
}

fn netfilter() -> OwnedFd {
    socket(libc::AF_NETLINK.into(), Type::RAW, libc::NETLINK_NETFILTER)
}

fn udp() -> OwnedFd {
    socket(Domain::IPV4, Type::DGRAM, 0)
}

/// Whether the thread's namespace has no rules.
fn is_uncaptured(peer: &str) -> bool {
    std::net::UdpSocket::bind("0.0.0.0:0").unwrap().send_to(b"hello", at(peer, 9)).is_ok()
}

#[tokio::test]
async fn a_wrong_request_is_refused_and_changes_nothing_in_the_pod_or_on_the_node() {
    let Some(network) = Network::captured(By::NodeAgent) else { return };
    let valid = &Request { groups: Vec::new() }.to_bytes()[..];
    let route = socket(libc::AF_NETLINK.into(), Type::RAW, libc::NETLINK_ROUTE);
    let raw = socket(Domain::IPV4, Type::RAW, libc::IPPROTO_UDP);
    let tcp = || socket(Domain::IPV4, Type::STREAM, 0);
    let flood = [netfilter()].into_iter().chain((0..250).map(|_| udp())).collect();
    let cases: [(&[u8], Vec<OwnedFd>, &str); 12] = [
        (b"\x02", vec![netfilter(), udp()], "malformed"),
        (b"\x01flush ruleset", vec![netfilter(), udp()], "malformed"),
        (&[1; 4000], vec![netfilter(), udp()], "malformed"),
        (valid, flood, "malformed"),
        (valid, vec![], "must come with"),
        (valid, vec![route, udp()], "must come with"),
        (valid, vec![File::open("/dev/null").unwrap().into(), udp()], "must come with"),
        (valid, vec![netfilter(), udp(), raw], "must come with"),
        (valid, vec![network.in_world(netfilter), udp()], "different network namespaces"),
        (valid, vec![netfilter(), udp(), network.in_world(udp)], "different network namespaces"),
        (valid, network.in_world(|| vec![netfilter(), udp()]), "the node's own network"),
        (valid, network.in_world(|| vec![netfilter(), tcp()]), "the node's own network"),
    ];
    let pod = |number| Caller::listen(&network.node.volume(&format!("pod-{number}")).join(SOCKET));
    let callers: Vec<_> = (0..cases.len()).map(pod).collect();
    for (caller, (bytes, descriptors, refusal)) in callers.iter().zip(cases) {
        let answer = answer(send(caller.accept(), bytes, &descriptors));
        assert!(answer.contains(refusal), "{answer:?} is not {refusal:?}");
        assert!(descriptors.into_iter().all(|descriptor| Socket::from(descriptor).mark().unwrap_or(0) == 0));
    }
    assert!(is_uncaptured(API[0]) && network.in_world(|| is_uncaptured(POD[0])));

    // The control: a right request captures its own namespace, and only that.
    assert_eq!(answer(send(pod(99).accept(), valid, &[netfilter(), udp()])), DONE);
    assert!(!is_uncaptured(API[0]) && network.in_world(|| is_uncaptured(POD[0])));
}

#[tokio::test]
async fn pods_that_stall_the_node_agent_or_point_it_elsewhere_hold_up_no_other() {
    let Some(network) = Network::captured(By::NodeAgent) else { return };
    let path = |pod: &str| network.node.volume(pod).join(SOCKET);
    let _silent: Vec<_> = (0..50).map(|number| Caller::listen(&path(&format!("silent-{number}")))).collect();
    let elsewhere = network.node.volume("victim").join("other.sock");
    let victim = Caller::listen(&elsewhere);
    std::os::unix::fs::symlink(&elsewhere, path("absolute-link")).unwrap();
    let relative = "../../../../victim/volumes/kubernetes.io~empty-dir/outrider-state/other.sock";
    std::os::unix::fs::symlink(relative, path("relative-link")).unwrap();
    assert!(path("relative-link").exists());
    rustix::fs::mkfifoat(rustix::fs::CWD, path("pipe"), rustix::fs::Mode::RWXU).unwrap();

    // Whoever closes this socket last waits for an hour, for a peer that never reads.
    let (deaf, lingering) = (network.tcp(at(API[0], 81)), Socket::new(Domain::IPV4, Type::STREAM, None).unwrap());
    lingering.connect(&deaf.local_addr().unwrap().into()).unwrap();
    lingering.set_linger(Some(Duration::from_secs(3600))).unwrap();
    lingering.set_nonblocking(true).unwrap();
    while (&lingering).write(&[0; 65536]).is_ok() {}
    let staller = Caller::listen(&path("lingering"));
    let (call, agent) = (staller.accept(), Pid::from_child(network.node.agent.as_ref().unwrap()));
    // Frozen until this process has let go, so that the last to hold the socket is the node agent.
    kill_process(agent, Signal::STOP).unwrap();
    // The signal takes a moment to stop each thread.
    assert!(waitpid(Some(agent), WaitOptions::UNTRACED).unwrap().unwrap().1.stopped());
    let call = send(call, b"?", &[lingering.into()]);
    kill_process(agent, Signal::CONT).unwrap();

    let (sidecar, _upstream) = (network.sidecar(ONLY_API).await, network.echo(at(API[0], 443)));
    assert_guarded(&sidecar).await;
    victim.0.set_nonblocking(true).unwrap();
    assert_eq!(victim.0.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    drop(deaf);
    assert!(answer(call).contains("malformed"));
}

#[tokio::test]
async fn the_node_agent_has_one_capability_idles_under_16_mebibytes_and_ends_when_told() {
    let Some(mut network) = Network::captured(By::NodeAgent) else { return };
    let _sidecar = network.sidecar(ONLY_API).await;
    let agent = network.node.agent.as_mut().unwrap();
    let field = |name| process_status(agent.id(), name).unwrap();
    assert_eq!(u64::from_str_radix(&field("CapEff"), 16), Ok(CapabilitySet::NET_ADMIN.bits()));
    // Unoptimised code is several times the size, so there only the heap and the stacks count.
    let memory = field(if cfg!(debug_assertions) { "RssAnon" } else { "VmRSS" });
    assert!(memory.trim_end_matches(" kB").parse::<usize>().unwrap() < 16 * 1024, "{memory}");
    kill_process(Pid::from_child(agent), Signal::TERM).unwrap();
    assert!(agent.wait().unwrap().success());
}

#[tokio::test]
async fn a_process_of_the_same_user_cannot_look_into_the_sidecar() {
    let Some(network) = Network::captured(By::NodeAgent) else { return };
    let sidecar = network.sidecar(ONLY_API).await;
    // Reading this link takes the check that also guards `ptrace` and `pidfd_getfd`.
    let may_look_into = |pid: &str| {
        let mut shell = Command::new("sh");
        keep_only(CapabilitySet::empty(), shell.args(["-c", &format!("readlink /proc/{pid}/fd/2; exit $?")]));
        shell.output().unwrap().status.success()
    };
    assert!(may_look_into("$$") && !may_look_into(&sidecar.status("Pid")));
}

/// Makes the kernel seem to have no Landlock.
fn hide_landlock(command: &mut Command) {
    use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JEQ, 1, libc::SYS_landlock_create_ruleset as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32),
        step(BPF_RET, 0, libc::SECCOMP_RET_ALLOW),
    ];
    let filter = move || {
        let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
        // SAFETY: the kernel copies the program, which outlives the call.
        match unsafe { libc::prctl(libc::PR_SET_SECCOMP, libc::SECCOMP_MODE_FILTER, &raw const program) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // SAFETY: the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(filter) };
}

#[tokio::test]
async fn with_no_landlock_the_node_agent_runs_only_if_told_to_and_warns() {
    let Some(mut network) = Network::captured(By::NodeAgent) else { return };
    network.node.stop();
    let mut command = network.node.command();
    hide_landlock(&mut command);
    assert!(!network.in_world(|| command.status()).unwrap().success());
    assert!(network.node.log().contains("nodeCapture.requireLandlock=false"));

    network.node.agent = Some(network.in_world(|| command.arg("--allow-no-landlock").spawn()).unwrap());
    let _sidecar = network.sidecar(ONLY_API).await;
    assert!(network.node.log().contains("WARN this kernel has no Landlock"));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_request_names_only_a_few_solicited_node_groups(
        version in 0..3u8,
        rest in prop::collection::vec(any::<u8>(), 0..60),
    ) {
        let bytes = [&[version], &rest[..]].concat();
        let request = Request::parse(&bytes);
        prop_assert_eq!(request.is_some(), version == 1 && rest.len() % 3 == 0 && rest.len() / 3 <= MAX_GROUPS);
        if let Some(request) = request {
            prop_assert!(request.groups.iter().all(|group| group.group().to_string().starts_with("ff02::1:ff")));
            prop_assert_eq!(request.to_bytes(), bytes);
        }
    }
}
