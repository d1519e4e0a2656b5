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
  guards?: { name: string; verdict: "good" | "bad" | "no-data"; note: string }[];
  steps: Step[];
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
  rollouts: (Limits & { fleet: string; order: string[]; last: string[]; down: Record<string, string> })[];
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
  node_groups?: (NodeGroup & { changes: string[] })[];
  syncs: { name: string; add: string[]; remove: string[]; in_step: number; unaccounted: string[] }[];
  instance_groups?: InstanceGroup[];
  times?: string[];
  plugins: string[];
  blockers: string[];
  irreversible: string[];
}

interface RollbackPlan {
  steps: (Place & { stays?: string })[];
}

/** What an element can hold. A string is always text, and what is false or missing is left out. */
type Content = Node | string | false | null | undefined | Content[];
