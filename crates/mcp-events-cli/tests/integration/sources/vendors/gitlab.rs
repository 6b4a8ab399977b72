//! GitLab's catalog.

use serde_json::json;

use super::Vendor;

#[tokio::test]
async fn gitlabs_work_items_are_issues_and_its_admin_bot_is_a_bot() {
    let gitlab = Vendor::start("gitlab").await;
    for (name, id) in [("issue.opened", "opened"), ("issue.closed", "closed")] {
        gitlab
            .send(name, id, json!({ "/object_kind": "work_item" }))
            .await;
        gitlab.expect(name, &[(json!({}), &[id])]).await;
    }
    let name = "comment.created";
    gitlab
        .send(name, "bot", json!({ "/user/username": "GitLab-Admin-Bot" }))
        .await;
    gitlab
        .expect(
            name,
            &[(json!({}), &[]), (json!({ "skip_bots": false }), &["bot"])],
        )
        .await;
}

#[tokio::test]
async fn gitlab_tells_branches_from_tags_and_forks_and_people_from_bots() {
    let gitlab = Vendor::start("gitlab").await;
    let name = "commits.pushed";
    gitlab.send(name, "main", json!({})).await;
    gitlab
        .send(
            name,
            "tag",
            json!({ "/object_kind": "tag_push", "/ref": "refs/tags/main" }),
        )
        .await;
    gitlab
        .send(
            name,
            "gone",
            json!({ "/after": "0".repeat(40), "/commits": [] }),
        )
        .await;
    gitlab
        .expect(
            name,
            &[(
                json!({ "branch": "main", "deleted": false, "project": "Example-Group/checkout" }),
                &["main"],
            )],
        )
        .await;

    let name = "pipeline.finished";
    gitlab.send(name, "own", json!({})).await;
    gitlab
        .send(
            name,
            "running",
            json!({ "/object_attributes/id": 2, "/object_attributes/status": "running" }),
        )
        .await;
    gitlab.send(name, "fork", json!({ "/object_attributes/id": 3, "/merge_request": { "source_project_id": 99, "target_project_id": 15 } })).await;
    gitlab
        .expect(
            name,
            &[
                (json!({ "status": "failed" }), &["own", "fork"]),
                (json!({ "branch": "main" }), &["own"]),
            ],
        )
        .await;

    let name = "comment.created";
    gitlab.send(name, "person", json!({})).await;
    gitlab
        .send(
            name,
            "edit",
            json!({ "/object_attributes/action": null, "/object_attributes/note": "Changed" }),
        )
        .await;
    gitlab
        .send(
            name,
            "bot",
            json!({ "/object_attributes/id": 2, "/user/username": "project_15_bot_4ffca2" }),
        )
        .await;
    gitlab
        .expect(
            name,
            &[
                (json!({ "on": "merge_request" }), &["person"]),
                (json!({ "skip_bots": false }), &["person", "bot"]),
            ],
        )
        .await;

    let (name, ada, bob) = (
        "merge_request.review_requested",
        json!({ "username": "ada" }),
        json!({ "username": "bob" }),
    );
    gitlab
        .send(
            name,
            "bob",
            json!({ "/changes/reviewers": { "previous": [ada], "current": [ada, bob] } }),
        )
        .await;
    assert_eq!(
        gitlab
            .send(
                name,
                "less",
                json!({ "/changes/reviewers": { "previous": [ada, bob], "current": [ada] } })
            )
            .await,
        json!([])
    );
    gitlab
        .expect(
            name,
            &[
                (json!({ "reviewer": "@Bob" }), &["bob"]),
                (json!({ "reviewer": "ada" }), &[]),
            ],
        )
        .await;
}
