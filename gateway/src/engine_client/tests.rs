use axum::http::header;
use futures::TryStreamExt;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpListener,
};

use super::{socket::MAX_READ_BYTES, *};

async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

fn post(body: Bytes) -> Request<Vec<Bytes>> {
    Request::post("/").header(header::CONTENT_LENGTH, body.len()).body(vec![body]).unwrap()
}

#[tokio::test]
async fn a_cancelled_request_frees_its_body_at_once_and_never_arrives_whole() {
    let (listener, address) = listen().await;
    // More than the sockets' buffers take.
    let body = Bytes::from(vec![b' '; 64 << 20]);
    let request = post(body.clone());
    let sending = tokio::spawn(async move { EngineClient::new().send(address, request).await.is_ok() });
    let (mut engine, _) = listener.accept().await.unwrap();
    engine.read_exact(&mut [0; 1000]).await.unwrap();
    assert!(!body.is_unique());

    sending.abort();
    sending.await.unwrap_err();
    assert!(body.is_unique());
    let num_received = engine.read_to_end(&mut Vec::new()).await.unwrap();
    assert!(num_received < body.len() - 1000);
}

#[tokio::test]
async fn an_open_reply_keeps_neither_its_request_nor_a_large_buffer() {
    let (listener, address) = listen().await;
    let body = Bytes::from(vec![b' '; 200_000]);
    let engine = tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        let mut num_spaces_in_a_row = 0;
        while num_spaces_in_a_row < 200_000 {
            num_spaces_in_a_row = if socket.read_u8().await.unwrap() == b' ' { num_spaces_in_a_row + 1 } else { 0 };
        }
        let long = "x".repeat(100_000);
        let reply = format!("HTTP/1.1 200 OK\r\nlong: {long}\r\ncontent-length: 100000\r\n\r\n{long}");
        socket.write_all(reply.as_bytes()).await.unwrap();
    });

    let reply = EngineClient::new().send(address, post(body.clone())).await.unwrap();
    assert!(body.is_unique());
    assert_eq!(reply.headers()["long"].len(), 100_000);
    let chunks: Vec<Bytes> = reply.into_body().into_data_stream().try_collect().await.unwrap();
    assert_eq!(chunks.concat().len(), 100_000);
    assert!(chunks.iter().all(|chunk| chunk.len() <= MAX_READ_BYTES));
    engine.await.unwrap();
}
