//! The resolver against a DNS server on loopback.

use std::net::SocketAddr;

use hickory_proto::op::{Message, OpCode};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, UdpSocket};

use super::*;

const ADDRESS: IpAddr = IpAddr::V4(Ipv4Addr::new(192, 0, 2, 1));

/// The first label of a name says how to answer.
fn reply(query: &Message, over_udp: bool) -> Vec<u8> {
    let name = &query.queries[0].name;
    let mut reply = Message::response(query.metadata.id, OpCode::Query);
    reply.queries.clone_from(&query.queries);
    match name.iter().next().unwrap() {
        b"missing" => reply.metadata.response_code = ResponseCode::NXDomain,
        b"broken" => reply.metadata.response_code = ResponseCode::ServFail,
        b"empty" => {}
        b"long" if over_udp => reply.metadata.truncation = true,
        _ => reply.answers.push(Record::from_rdata(name.clone(), 3600, ADDRESS.into())),
    }
    reply.to_vec().unwrap()
}

/// Gives the server's address, and the names that it has been asked over UDP.
async fn server() -> (SocketAddr, Arc<Mutex<Vec<String>>>) {
    let (tcp, udp) = loop {
        let tcp = TcpListener::bind("127.0.0.1:0").await.unwrap();
        if let Ok(udp) = UdpSocket::bind(tcp.local_addr().unwrap()).await {
            break (tcp, udp);
        }
    };
    let (address, asked) = (tcp.local_addr().unwrap(), Arc::<Mutex<Vec<_>>>::default());
    let log = asked.clone();
    tokio::spawn(async move {
        let mut buffer = [0; 512];
        while let Ok((length, client)) = udp.recv_from(&mut buffer).await {
            let query = Message::from_vec(&buffer[..length]).unwrap();
            log.lock().push(query.queries[0].name.to_ascii());
            udp.send_to(&reply(&query, true), client).await.unwrap();
        }
    });
    tokio::spawn(async move {
        // One query for each connection, like a server that closes idle ones.
        while let Ok((mut stream, _)) = tcp.accept().await {
            let mut query = vec![0; stream.read_u16().await.unwrap().into()];
            stream.read_exact(&mut query).await.unwrap();
            let reply = reply(&Message::from_vec(&query).unwrap(), false);
            stream.write_u16(reply.len() as u16).await.unwrap();
            stream.write_all(&reply).await.unwrap();
        }
    });
    (address, asked)
}

fn resolver(servers: &[SocketAddr]) -> Resolver {
    Resolver::new(System { servers: servers.to_vec(), ..System::default() })
}

async fn lookup(resolver: &Resolver, name: &str) -> (ResponseCode, Vec<IpAddr>) {
    let answer = resolver.lookup(&Name::from_ascii(name).unwrap(), RecordType::A).await.unwrap();
    (answer.code, answer.addresses().collect())
}

#[tokio::test]
async fn lookups_of_one_name_share_one_query_in_lower_case() {
    let (address, asked) = server().await;
    let resolver = resolver(&[address]);
    let (first, second) = tokio::join!(lookup(&resolver, "Db.Test."), lookup(&resolver, "dB.tEST."));
    assert_eq!([first, second, lookup(&resolver, "DB.test.").await].map(|answer| answer.1), [[ADDRESS]; 3]);
    assert_eq!(*asked.lock(), ["db.test."]);
}

#[tokio::test]
async fn no_such_name_no_data_and_a_failure_stay_apart() {
    let resolver = resolver(&[server().await.0]);
    assert_eq!(lookup(&resolver, "missing.test.").await, (ResponseCode::NXDomain, vec![]));
    assert_eq!(lookup(&resolver, "empty.test.").await, (ResponseCode::NoError, vec![]));
    assert_eq!(lookup(&resolver, "broken.test.").await, (ResponseCode::ServFail, vec![]));
}

#[tokio::test]
async fn a_truncated_reply_is_fetched_over_tcp_and_the_next_query_uses_udp_again() {
    let (address, asked) = server().await;
    let resolver = resolver(&[address]);
    let names = ["long.a.test.", "long.b.test.", "short.test."];
    for name in names {
        assert_eq!(lookup(&resolver, name).await.1, [ADDRESS], "{name}");
    }
    asked.lock().dedup();
    assert_eq!(*asked.lock(), names);
}

#[tokio::test]
async fn the_next_server_is_asked_when_one_is_silent() {
    let silent = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    let resolver = resolver(&[silent.local_addr().unwrap(), server().await.0]);
    assert_eq!(lookup(&resolver, "db.test.").await.1, [ADDRESS]);
}

#[tokio::test]
async fn a_closed_port_is_noticed_before_the_timeout() {
    // Connected to itself, the socket takes no datagram from others, and keeps its port from other tests.
    let closed = UdpSocket::bind("127.0.0.1:0").await.unwrap();
    closed.connect(closed.local_addr().unwrap()).await.unwrap();
    let resolver = resolver(&[closed.local_addr().unwrap()]);
    let outcome = tokio::time::timeout(ATTEMPT_TIMEOUT, resolver.resolve("db.test")).await;
    assert!(matches!(outcome, Ok(Err(ResolveError::Unavailable))), "{outcome:?}");
}

#[test]
fn an_answer_is_kept_for_thirty_seconds_at_most_and_an_empty_one_for_one() {
    let is_fresh = |ttls: &[u32], age| {
        let records = ttls.iter().map(|ttl| Record::from_rdata(Name::root(), *ttl, ADDRESS.into())).collect();
        Answer { code: ResponseCode::NoError, records, received: Instant::now() - Duration::from_secs(age) }.is_fresh()
    };
    assert!(is_fresh(&[3600], 20) && !is_fresh(&[3600], 30) && !is_fresh(&[3600, 5], 5));
    assert!(is_fresh(&[], 0) && !is_fresh(&[], 1));
}
