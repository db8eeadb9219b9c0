#include "api/github_reach.h"

#include <stdlib.h>

/* The lists are sorted. They say what is allowed, so a link that GitHub adds opens nothing. */
enum { IN_REPOSITORY, BESIDE_IT };

/* clang-format off */
/* In GitHub's schema, these lead only to parts of the same repository, from every type that they
 * reach themselves. `issueType` does not: it is the owner's, and lists issues. */
static const char *const own_parts[] = {
    "annotations", "answer", "autoMergeRequest", "baseCommit", "baseRef", "baseTarget", "blame",
    "branch", "branchProtectionRule", "branchProtectionRules", "category", "checkRunCountsByState",
    "checkRuns", "checkSuite", "checkSuites", "codeOfConduct", "codeowners", "combinedContexts",
    "commentEdge", "comments", "commit", "commitComments", "commits", "compare", "contactLinks",
    "context", "contexts", "contributingGuidelines", "defaultBranchRef", "deployment",
    "deployments", "discussion", "discussionCategories", "discussionCategory", "discussions",
    "edges", "entries", "environment", "environments", "errors", "file", "files",
    "firstPatchedVersion", "fundingLinks", "headCommit", "headRef", "headTarget", "history",
    "issue", "issueDependenciesSummary", "issueOrPullRequest", "issueTemplates", "issues", "label",
    "labels", "language", "languages", "latestOpinionatedReviews", "latestRelease", "latestReviews",
    "latestStatus", "licenseInfo", "location", "mergeCommit", "mergeQueue", "mergeQueueEntry",
    "milestone", "milestones", "node", "nodes", "object", "originalCommit", "package", "pageInfo",
    "parents", "pinnedIssues", "potentialMergeCommit", "primaryLanguage", "projects", "pullRequest",
    "pullRequestReview", "pullRequestTemplates", "pullRequests", "ranges", "reactionGroups",
    "reactions", "ref", "refUpdateRule", "refs", "release", "releaseAssets", "releases", "replies",
    "replyTo", "repositoryTopics", "requiredStatusChecks", "reviewRequests", "reviewThreads",
    "reviews", "rules", "rulesets", "securityAdvisory", "securityVulnerability", "signature",
    "status", "statusCheckRollup", "statusContextCountsByState", "statuses", "steps",
    "subIssuesSummary", "submodule", "submodules", "tag", "tagCommit", "target", "tree",
    "viewerLatestReview", "vulnerabilityAlerts", "workflow", "workflowRun",
};

/* What tells a user, project, fork or linked issue from another. No text, file or token. */
static const char *const summary[] = {
    "__typename", "actor", "assignee", "author", "avatarUrl", "closed", "closedAt", "color",
    "column", "commit", "createdAt", "cursor", "databaseId", "date", "defaultBranchRef",
    "description", "edges", "email", "endCursor", "hasIssuesEnabled", "hasNextPage",
    "hasPreviousPage", "hasWikiEnabled", "id", "isDraft", "isFork", "isPrivate", "label", "login",
    "merged", "mergedAt", "name", "nameWithOwner", "node", "nodes", "number", "oid", "optionId",
    "organization", "owner", "pageInfo", "project", "ref", "repository", "resourcePath", "slug",
    "source", "sshUrl", "startCursor", "state", "stateReason", "subject", "title", "totalCount",
    "updatedAt", "url", "user", "viewerPermission",
};
/* clang-format on */

/* Any other field that takes arguments could list things, or look one up. */
static const char *const summary_with_arguments[] = {"assignees", "avatarUrl", "fieldValueByName",
                                                     "labels"};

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
