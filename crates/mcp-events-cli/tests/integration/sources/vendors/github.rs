//! GitHub's reviews, comments and alerts.

use serde_json::json;

use super::Vendor;

#[tokio::test]
async fn github_reviews_comments_and_alerts_are_found_as_a_person_would_ask() {
    let github = Vendor::start("github").await;
    let name = "pull_request.review_requested";
    github
        .send(name, "ada", json!({ "/requested_reviewer/login": "Ada" }))
        .await;
    github.send(name, "team", json!({ "/requested_reviewer": null, "/requested_team": { "slug": "web-core", "name": "Web Core" } })).await;
    github
        .expect(
            name,
            &[
                (json!({ "reviewer": "@ada" }), &["ada"]),
                (json!({ "team": "@example-org/web-core" }), &["team"]),
                (json!({ "team": "web core" }), &["team"]),
            ],
        )
        .await;

    let name = "comment.created";
    github.send(name, "issue", json!({ "/comment/id": 1, "/comment/body": "Hi @Helper", "/comment/author_association": "NONE" })).await;
    github.send(name, "pull", json!({ "/comment/id": 2, "/issue/pull_request": {}, "/comment/author_association": "OWNER" })).await;
    github
        .expect(
            name,
            &[
                (json!({ "text_contains": "@helper" }), &["issue"]),
                (json!({ "on_pull_request": true }), &["pull"]),
                (json!({ "on_pull_request": false }), &["issue"]),
                (
                    json!({ "author_association": ["owner", "MEMBER"] }),
                    &["pull"],
                ),
            ],
        )
        .await;

    for (number, severity) in ["low", "moderate", "critical"].into_iter().enumerate() {
        github
            .send(
                "dependabot_alert.opened",
                severity,
                json!({ "/alert/number": number, "/alert/security_advisory/severity": severity }),
            )
            .await;
    }
    github
        .send(
            "dependabot_alert.opened",
            "fixed",
            json!({ "/action": "fixed" }),
        )
        .await;
    github
        .expect(
            "dependabot_alert.opened",
            &[
                (
                    json!({ "min_severity": "medium" }),
                    &["moderate", "critical"],
                ),
                (json!({ "severity": "LOW" }), &["low"]),
            ],
        )
        .await;
    let name = "code_scanning_alert.opened";
    github
        .send(
            name,
            "style",
            json!({ "/alert/number": 1, "/alert/rule": { "severity": "warning" } }),
        )
        .await;
    github.send(name, "hole", json!({ "/alert/number": 2, "/alert/rule": { "severity": "error", "security_severity_level": "high" } })).await;
    github
        .expect(
            name,
            &[
                (json!({ "min_severity": "high" }), &["hole"]),
                (json!({ "severity": "warning" }), &["style"]),
            ],
        )
        .await;
}

#[tokio::test]
async fn an_alert_that_reaches_main_through_a_pull_request_matches_main_while_it_is_open() {
    let github = Vendor::start("github").await;
    let name = "code_scanning_alert.opened";
    github
        .send(name, "found", json!({ "/ref": "refs/pull/1/merge" }))
        .await;
    for state in ["dismissed", "fixed", "open"] {
        let changes = json!({ "/action": "appeared_in_branch", "/alert/state": state });
        github.send(name, state, changes).await;
    }
    github
        .expect(name, &[(json!({ "branch": "main" }), &["open"])])
        .await;
}
