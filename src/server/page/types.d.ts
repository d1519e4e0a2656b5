// The API's JSON, as far as the page reads it. Only the type checker sees this file.

type Role = "read" | "run" | "operate" | "submit";
type Verb = "approve" | "reject" | "retry" | "skip";
type State =
  | "pending"
  | "running"
  | "interrupted"
  | "waiting"
  | "paused"
  | "in-force"
  | "succeeded"
  | "failed"
  | "cancelled"
  | "rolled-back"
  | "skipped"
  | "unchanged";

/** A step, a member, or one member's step. */
interface Place {
  step?: string;
  member?: string;
}

interface Progress {
  done: number;
  total: number;
}

interface Listed {
  id: string;
  name: string;
  kind: string;
  loops: boolean;
  state: State;
  progress: Progress;
  failed?: number;
  skipped?: number;
  created: string;
  updated: string;
  waits_for: string | null;
  holding: boolean;
}

interface Limits {
  max_unavailable: number;
  max_surge: number;
  canary: number;
  max_failures: number;
}

interface Member {
  id: string;
  state: State;
  since: string;
  rollout?: string;
  zone?: string;
  step?: string;
  note?: string;
  awaits_undo?: boolean;
  /** The page adds these two, from the run's groups. A new instance is no member of the rollout that makes it. */
  instance?: Instance;
  isNew?: boolean;
}

interface Instance {
  id: string;
  version: string | null;
  is_current: boolean;
  is_serving: boolean;
  zone?: string;
  origin?: { member: string; after: number; until: number | null };
}

interface Group {
  name: string;
  rollout?: string;
  version: string;
  instances: Instance[];
}

interface Guard {
  name: string;
  rollout?: string;
  verdict: "good" | "bad" | "no-data";
  note: string;
  min?: number;
  max?: number;
  is_relative?: boolean;
}

interface ApprovalRule {
  count: number;
  by?: string[];
  not_submitter?: boolean;
}

interface Approval {
  rule: ApprovalRule | null;
  approved_by: string[];
  submitted_by: string[];
  params: Record<string, string>;
  only: string[];
  exclude: string[];
  folder: string | null;
  next: PlannedStep[];
}

interface Step {
  name: string;
  state: State;
  progress?: Progress;
  error?: string;
}

interface Wait extends Place {
  id: string;
  reason: string;
  fix: string;
  alternatives: string[];
  answers: Verb[];
  guard?: string;
  approval?: Approval;
  on_approval?: string;
  members?: string[];
  since: string;
}

interface Hold extends Place {
  since: string;
  error?: string;
  fix: string;
}

interface Activity extends Place {
  what: string;
  until?: string;
}

interface NodeGroup {
  name: string;
  nodes: number;
  ready: number;
  up_to_date: number;
  max_concurrent: number;
  updating: string[];
  waiting: string[];
  awaiting_disruption: string[];
  changes?: string[];
}

interface InstanceGroup {
  name: string;
  state: string;
  account?: { id: string; region: string } | null;
  resource?: string | null;
  image?: string | null;
  changes: string[];
  left_out: string[];
  warnings?: string[];
}

interface Status extends Listed {
  seq: number;
  driver: string | null;
  cause: string | null;
  course?: "failing" | "cancelling" | "rolling-back";
  members: Member[];
  budgets: (Limits & { rollout?: string })[];
  wave?: { number: number; of: number; bake_until?: string };
  guards?: Guard[];
  groups?: Group[];
  schedule?: { cron: string; time_zone: string; next: string | null; starts: string };
  trimmed?: number;
  destroys_on_cancel?: boolean;
  steps: Step[];
  member_steps?: Step[];
  /** The member whose steps those are. The page adds this. */
  focus?: string;
  waits: Wait[];
  holds: Hold[];
  still_changed?: (Place & { stays?: string })[];
  unread?: string[];
  unaccounted: string[];
  node_groups?: NodeGroup[];
  instance_groups?: InstanceGroup[];
  activity: Activity[];
}

interface Output {
  stdout?: string;
  stderr?: string;
}

interface Line extends Place {
  seq: number;
  time: string;
  type: string;
  message: string;
  by?: string;
  reason?: string;
  question?: string;
  guard?: string;
  value?: number;
  rest?: number;
  wave?: number;
  output?: Output;
}

interface Logged extends Output {
  member: string | null;
  time: string | null;
}

interface PlannedStep {
  name: string;
  action: string;
  needs: string[];
  for_each_member: boolean;
  takes_hold?: boolean;
  if?: string;
}

interface Plan {
  kind: string;
  name: string;
  steps: PlannedStep[];
  rollouts: (Limits & {
    fleet: string;
    max_unavailable_selected?: number;
    order: string[];
    last: string[];
    down: Record<string, string>;
    waves?: number[];
    out?: string[];
  })[];
  groups: (Limits & {
    name: string;
    size: number;
    create: (string | null)[];
    remove: string[];
    replace: string[];
    adopt: string[];
    unhealthy: string[];
    unaccounted: string[];
  })[];
  node_groups?: NodeGroup[];
  syncs: { name: string; add: string[]; remove: string[]; in_step: number; unaccounted: string[] }[];
  instance_groups?: InstanceGroup[];
  times?: string[];
  plugins: string[];
  blockers: string[];
  warnings?: string[];
  guards?: Guard[];
  standing_budgets?: string[];
  irreversible: string[];
}

/** A definition or a runbook, and how to run it. */
interface Proposal {
  id?: string;
  [field: string]: unknown;
}

interface Param {
  name: string;
  default: string | null;
  description: string | null;
  choices: string[];
  pattern: string | null;
}

interface Runbook {
  name: string;
  kind: string;
  params: Param[];
}

interface MemberRecord {
  id: string;
  scope?: string;
  out: boolean;
  holder?: string;
  reason?: string;
  since?: string;
  holds: string[];
  last_run?: string;
  last_state?: State | "destroyed";
  last_time?: string;
  params?: Record<string, string>;
}

interface StandingBudget {
  name: string;
  run: string;
  max_unavailable: number;
  max_per: Record<string, { number?: number; percent?: number }>;
  members: Record<string, Record<string, string>>;
  out: string[];
  missing: string[];
}

interface Freeze {
  run: string;
  fleet: string | null;
  since: string;
  until: string | null;
  reason: string | null;
}

interface RollbackPlan {
  id: string;
  steps: (Place & { stays?: string })[];
}

/** What an element can hold. A string is always text, and what is false or missing is left out. */
type Content = Node | string | false | null | undefined | Content[];
