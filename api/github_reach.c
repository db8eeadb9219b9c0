#include "api/github_reach.h"

#include <stdlib.h>

/* The lists are sorted. They say what is allowed, so a link that GitHub adds opens nothing. */
enum { IN_REPOSITORY, BESIDE_IT };

/* clang-format off */
/* In GitHub's schema these lead only to parts of the same repository, and to the commits that it
 * shares with its forks. `headRef` may be a fork's, and `issueType` lists the owner's issues. */
static const char *const own_parts[] = {
    "advisory", "annotations", "answer", "autoMergeRequest", "baseCommit", "baseRef", "baseTarget",
    "blame", "branch", "branchProtectionRule", "branchProtectionRules", "category",
    "checkRunCountsByState", "checkRuns", "checkSuite", "checkSuites", "codeOfConduct",
    "codeowners", "combinedContexts", "commentEdge", "comments", "commit", "commitComments",
    "commits", "compare", "conditions", "contactLinks", "context", "contexts",
    "contributingGuidelines", "cvss", "cvssSeverities", "cvssV3", "cvssV4", "cwes",
    "defaultBranchRef", "deployment", "deployments", "discussion", "discussionCategories",
    "discussionCategory", "discussions", "edges", "end", "entries", "environment", "environments",
    "epss", "errors", "file", "files", "firstPatchedVersion", "fundingLinks", "headCommit",
    "headTarget", "history", "identifiers", "issue", "issueDependenciesSummary",
    "issueOrPullRequest", "issueTemplates", "issues", "label", "labels", "language", "languages",
    "latestCompletedDeployment", "latestOpinionatedReviews", "latestRelease", "latestReviews",
    "latestStatus", "licenseInfo", "location", "mergeCommit", "mergeQueue", "mergeQueueEntry",
    "milestone", "milestones", "node", "nodes", "object", "options", "originalCommit", "package",
    "pageInfo", "parents", "pinnedDiscussions", "pinnedIssues", "poll", "potentialMergeCommit",
    "primaryLanguage", "projects", "pullRequest", "pullRequestReview", "pullRequestTemplates",
    "pullRequests", "ranges", "reactionGroups", "reactions", "ref", "refName", "refUpdateRule",
    "references", "refs", "release", "releaseAssets", "releases", "replies", "replyTo",
    "repositoryTopics", "requiredStatusChecks", "reviewEdge", "reviewRequests", "reviewThreads",
    "reviews", "rules", "ruleset", "rulesets", "securityAdvisory", "securityVulnerability",
    "signature", "start", "status", "statusCheckRollup", "statusContextCountsByState", "statuses",
    "steps", "subIssuesSummary", "submodule", "submodules", "tag", "tagCommit", "target", "tree",
    "userContentEdits", "viewerLatestReview", "vulnerabilityAlert", "vulnerabilityAlerts",
    "workflow", "workflowRun",
};

/* What tells a user, project, fork or linked issue from another. No text, file or token. */
static const char *const summary[] = {
    "__typename", "abbreviatedOid", "actor", "afterCommit", "assignee", "author", "avatarUrl",
    "baseRefName", "beforeCommit", "closed", "closedAt", "closer", "color", "column",
    "combinedSlug", "commit", "committedDate", "createdAt", "currentTitle", "cursor", "databaseId",
    "date", "defaultBranchRef", "description", "edges", "email", "endCursor", "hasIssuesEnabled",
    "hasNextPage", "hasPreviousPage", "hasWikiEnabled", "headRefName", "headRefOid", "id",
    "isArchived", "isCrossRepository", "isDraft", "isFork", "isPrivate", "isViewer", "issueType",
    "label", "login", "merged", "mergedAt", "milestoneTitle", "name", "nameWithOwner", "node",
    "nodes", "number", "oid", "optionId", "organization", "owner", "pageInfo", "permission",
    "previousTitle", "project", "ref", "repository", "requestedReviewer", "resourcePath",
    "reviewer", "slug", "source", "sshUrl", "startCursor", "state", "stateReason", "subject",
    "target", "title", "totalCount", "updatedAt", "url", "user", "viewerPermission", "visibility",
    "willCloseTarget",
};
/* clang-format on */

/* Any other field that takes arguments could list things, or look one up. */
static const char *const summary_with_arguments[] = {"assignees", "avatarUrl", "fieldValueByName",
                                                     "labels", "stateReason"};

static int compare_name(const void *name, const void *entry)
{
    const struct slice *wanted = name;
    const char *listed = *(const char *const *)entry;
    int order = strncmp(wanted->data, listed, wanted->length);

    return order ? order : -(listed[wanted->length] != '\0');
}

#define IS_LISTED(name, list) bsearch(&(name), list, COUNT_OF(list), sizeof(*(list)), compare_name)

static int step(int place, const struct graphql_field *field)
{
    if (slice_equals(field->name, SLICE("packages"))) /* it takes another repository's id */
        return GRAPHQL_NO_PLACE;
    if (place == IN_REPOSITORY)
        return !field->selection.length || IS_LISTED(field->name, own_parts) ? place : BESIDE_IT;
    if (field->arguments.length ? IS_LISTED(field->name, summary_with_arguments)
                                : IS_LISTED(field->name, summary))
        return place;
    return GRAPHQL_NO_PLACE;
}

struct slice github_reach_first_beyond(const struct graphql_field *root)
{
    return graphql_field_walk(root, IN_REPOSITORY, step);
}
