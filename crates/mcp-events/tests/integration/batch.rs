//! JSON-RPC batches, around a service that notes what it is asked.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use mcp_events::{Caller, Catalog, Events, StaticTokens};
use serde_json::{Value, json};
use tower::{Layer, ServiceExt};

/// Returns the methods that the inner service was asked, and the batch's answers.
async fn serve(batch: Value) -> (Vec<Value>, Value) {
    let directory = tempfile::tempdir().unwrap();
    let store = directory.path().join("events.db").display().to_string();
    let events = Events::builder(store, Catalog::new([]).unwrap(), StaticTokens::default());
    let events = events.open().await.unwrap();

    let asked = Arc::new(Mutex::new(Vec::new()));
    let noted = asked.clone();
    let inner = tower::service_fn(move |request: Request<Full<Bytes>>| {
        let noted = noted.clone();
        async move {
            let call = request.into_body().collect().await?.to_bytes();
            let call: Value = serde_json::from_slice(&call).unwrap();
            noted.lock().unwrap().push(call["method"].clone());
            let mebibytes = call["params"]["mebibytes"].as_u64().unwrap_or(0) as usize;
            let mut answer =
                json!({ "jsonrpc": "2.0", "id": call["id"], "result": {} }).to_string();
            answer.insert_str(1, &" ".repeat(mebibytes << 20));
            Ok::<_, Infallible>(Response::new(Full::new(Bytes::from(answer))))
        }
    });

    let request = Request::post("http://localhost/mcp")
        .extension(Caller::new("alice"))
        .body(Full::new(Bytes::from(batch.to_string())))
        .unwrap();
    let response = events.layer().layer(inner).oneshot(request).await.unwrap();
    let answers = response.into_body().collect().await.unwrap().to_bytes();
    let asked = asked.lock().unwrap().clone();
    (asked, serde_json::from_slice(&answers).unwrap())
}

#[tokio::test]
async fn once_a_batch_is_full_no_request_is_run_and_each_hears_whether_it_was() {
    for (first, second) in [(2, 31), (0, 33)] {
        let (asked, answers) = serve(json!([
            { "jsonrpc": "2.0", "id": 1, "method": "fits", "params": { "mebibytes": first } },
            { "jsonrpc": "2.0", "id": 2, "method": "crosses", "params": { "mebibytes": second } },
            { "jsonrpc": "2.0", "id": 3, "method": "late" },
            { "jsonrpc": "2.0", "method": "notifies" },
        ]))
        .await;
        assert_eq!(asked, ["fits", "crosses", "notifies"]);
        assert_eq!(answers[0]["result"], json!({}));
        let message = |index: usize| answers[index]["error"]["message"].as_str().unwrap();
        assert!(message(1).contains("was carried out"), "{answers}");
        assert!(message(2).contains("was not carried out"), "{answers}");
    }
}
