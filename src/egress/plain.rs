//! Plain HTTP to a host that is wholly open. Responses and bodies are spliced; only each request's
//! head is read, since its `Host` could select another site at a shared address.

use std::io;

use super::admit::{Admitted, check_authority};
use super::parse::http::{Framing, Head, chunk_size, head, line};
use super::refusal::Refusal;
use super::relay::{self, Upload};
use super::stream::Stream;
use super::{deliver, http};
use crate::policy::network::Url;

pub async fn serve(mut admitted: Admitted, mut client: Stream) {
    match check(&admitted, client.look(head).await) {
        // Whether an upgrade took place is in the response.
        Ok(first) if first.upgrade => return http::serve_plain(admitted, client, None),
        Ok(_) => {}
        Err(refusal) => {
            return deliver::send_and_close(client, &refusal.http_response(&admitted.endpoint)).await;
        }
    }
    let uploading = admitted.permit.uploading.take();
    let Some(server) = &admitted.server else { return };
    let (client, inbox) = client.into_parts();
    let (upload, relay) = relay::split(&admitted.link.gateway.pipes, &client, inbox, server);
    relay.run(forward_requests(&admitted, upload), uploading).await;
}

fn check(admitted: &Admitted, head: Option<Head>) -> Result<Head, Refusal> {
    let checking = || {
        let head =
            head.ok_or_else(|| Refusal::forbidden("the request's head is malformed, ambiguous or too long"))?;
        if let Some(host) = &head.host {
            check_authority(&admitted.endpoint, host)?;
        }
        if !head.target.starts_with('/') && head.target != "*" {
            let url =
                Url::parse(&head.target, "http").filter(|url| url.user.is_none() && head.method != "CONNECT");
            let url = url.ok_or_else(|| Refusal::forbidden("the request treats the host as a proxy"))?;
            check_authority(&admitted.endpoint, &url.endpoint.to_string())?;
        }
        Ok(head)
    };
    checking().map_err(|refusal| admitted.logged(refusal))
}

async fn forward_requests(admitted: &Admitted, mut upload: Upload<'_>) -> io::Result<()> {
    while !upload.inbox.unread().is_empty() || upload.inbox.fill(upload.client).await? {
        let Ok(head) = check(admitted, upload.inbox.look(upload.client, head).await) else { break };
        let length = head.length as u64;
        match head.framing {
            Framing::Length(body) => upload.forward(length.saturating_add(body)).await?,
            Framing::Chunked => {
                upload.forward(length).await?;
                forward_chunks(&mut upload).await?;
            }
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(())
}

async fn forward_chunks(upload: &mut Upload<'_>) -> io::Result<()> {
    const EMPTY_LINE: usize = 2;
    let malformed = || io::Error::from(io::ErrorKind::InvalidData);
    loop {
        // A stream may pause for long between chunks.
        if upload.inbox.unread().is_empty() {
            upload.inbox.fill(upload.client).await?;
        }
        let (length, size) = upload.inbox.look(upload.client, chunk_size).await.ok_or_else(malformed)?;
        upload.forward(size.saturating_add(length as u64)).await?;
        // An empty line follows each chunk; trailers may come before the last one.
        loop {
            let length = upload.inbox.look(upload.client, line).await;
            let length = length.filter(|&length| size == 0 || length == EMPTY_LINE).ok_or_else(malformed)?;
            upload.forward(length as u64).await?;
            tokio::task::coop::consume_budget().await;
            match (length, size) {
                (EMPTY_LINE, 0) => return Ok(()),
                (EMPTY_LINE, _) => break,
                _ => {}
            }
        }
    }
}
