// SPDX-License-Identifier: GPL-2.0

//! The HTTP server.

use crate::kernel::failure;
use anyhow::{anyhow, Result};
use hyper::{
    body::Incoming,
    header::{ALLOW, CONTENT_TYPE},
    server::conn::http1,
    service::service_fn,
    Method, Request, Response, StatusCode,
};
use hyper_util::rt::{TokioIo, TokioTimer};
use prometheus_client::encoding::prometheus_text;
use std::{cell::RefCell, future, io::ErrorKind, net::SocketAddr, rc::Rc, time::Duration};
use tokio::{net::TcpListener, runtime, task, time};

/// A client that stops reading must not keep its answer in memory for ever.
const LONGEST_CONNECTION: Duration = Duration::from_secs(120);

fn respond(
    request: &Request<Incoming>,
    scrape: &mut dyn FnMut() -> Result<String>,
) -> hyper::http::Result<Response<String>> {
    let response = Response::builder().header(CONTENT_TYPE, prometheus_text::CONTENT_TYPE);
    let hint = "The metrics of rox are at /metrics.\n".to_owned();
    if ![Method::GET, Method::HEAD].contains(request.method()) {
        let response = response.header(ALLOW, "GET, HEAD");
        return response.status(StatusCode::METHOD_NOT_ALLOWED).body(hint);
    }
    match request.uri().path() {
        "/metrics" => match scrape() {
            Ok(metrics) => response.body(metrics),
            Err(error) => {
                crate::note(format_args!("{error:#}"));
                (response.status(StatusCode::INTERNAL_SERVER_ERROR)).body(format!("{error:#}\n"))
            }
        },
        "/" => response.body(hint),
        _ => response.status(StatusCode::NOT_FOUND).body(hint),
    }
}

async fn listen(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address)
        .await
        .map_err(|error| match error.kind() {
            ErrorKind::AddrInUse => anyhow!("{address} is in use; choose another with --listen"),
            ErrorKind::AddrNotAvailable => {
                anyhow!(
                    "no interface that is up has {}; choose another with --listen",
                    address.ip()
                )
            }
            _ => failure(format_args!("listen on {address}"), error),
        })
}

/// Serves until the process is ended.
pub fn serve(address: SocketAddr, scrape: impl FnMut() -> Result<String> + 'static) -> Result<()> {
    let scrape = Rc::new(RefCell::new(scrape));
    let runtime = runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    task::LocalSet::new().block_on(&runtime, async {
        let listener = listen(address).await?;
        crate::note(format_args!(
            "serving http://{}/metrics",
            listener.local_addr()?
        ));
        loop {
            let Ok((stream, _)) = listener.accept().await else {
                // Descriptors may have run out, until some connection ends.
                time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let scrape = scrape.clone();
            let service =
                service_fn(move |it| future::ready(respond(&it, &mut *scrape.borrow_mut())));
            let connection = (http1::Builder::new().timer(TokioTimer::new()))
                .keep_alive(false)
                .half_close(true)
                .serve_connection(TokioIo::new(stream), service);
            task::spawn_local(time::timeout(LONGEST_CONNECTION, connection));
        }
    })
}
