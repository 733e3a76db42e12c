//! Runs a task of the synchronous core to its end, and gets the answers that it asks for. Nothing else here waits.

use crate::rules::egress;
use crate::scope::Scope;
use crate::step::{Answer, Halt, Question, Step, Stop};
use crate::{Finding, GuardFailure, RemoteAnswer};

pub async fn drive<T>(scope: &mut Scope, mut task: impl FnMut(&mut Scope) -> Step<T>) -> Result<T, Stop> {
    loop {
        scope.refresh_room();
        let question = match task(scope) {
            Ok(done) => return Ok(done),
            Err(Halt::Stop(finding)) => return Err(finding),
            Err(Halt::Wait(question)) => question,
        };
        scope.answer = Box::pin(answer(scope, *question)).await;
    }
}

async fn answer(scope: &Scope, question: Question) -> Option<Answer> {
    let host = &scope.engine.host;
    let loaded =
        |at| scope.engine.custom_guards.get(&at).ok_or_else(|| GuardFailure("its module is not loaded".into()));
    Some(match question {
        Question::Approval { request, refusal } => {
            let mut waiting = Abandoned { scope, refusal: Some(refusal.clone()) };
            let approval = host.approve(*request).await;
            waiting.refusal = None;
            Answer::Approval(approval, Box::new(refusal))
        }
        Question::Pins { server, tools } => Answer::Pins(host.check_pins(&server, &tools).await),
        Question::Texts { guard, groups } => {
            let mut outputs = Vec::with_capacity(groups.len());
            for group in groups {
                let output = async { loaded(guard)?.judge(group.input(&scope.destination)).await }.await;
                outputs.push(output.and_then(|output| group.check(output)));
            }
            Answer::Guard(outputs)
        }
        Question::Remote { guard, texts } => Answer::Remote(match egress::admit_remote(scope, guard, &texts) {
            Ok(()) => host.ask_remote(&scope.engine.plan, guard, &texts).await,
            Err(failure) => RemoteAnswer { findings: Vec::new(), failure: Some(failure) },
        }),
        Question::Connection { guard, destination } => {
            Answer::Guard(vec![async { loaded(guard)?.judge_connection(&destination).await }.await])
        }
        Question::Yield => {
            host.yield_now().await;
            return None;
        }
    })
}

/// Records the refusal if the wait for approval is dropped, so that the report doesn't say that the call ran.
struct Abandoned<'a> {
    scope: &'a Scope,
    refusal: Option<Finding>,
}

impl Drop for Abandoned<'_> {
    fn drop(&mut self) {
        if let Some(refusal) = self.refusal.take() {
            let reason = format!("{}, and the client stopped waiting", refusal.reason);
            self.scope.log.record(Finding { reason, ..refusal });
        }
    }
}
