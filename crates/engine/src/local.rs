//! [`Backend`] on this machine's processor.

use std::path::Path;
use std::sync::Arc;

use clotho_core::{
    Adam, Backend, BackendError, Critic, Datum, Interrupt, Loss, Sample, SampleRequest, Scored, StopReason,
    TokenId, Weights,
};
use clotho_kernels::{Choice, Cpu, KvCache, Matrix, Pick};

use crate::backward::{Backward, Gradients};
use crate::batch::{Batch, Placed, divide};
use crate::forward::{Activations, Keep, Network};
use crate::head::Head;
use crate::memory::EXTRA_ROWS;
use crate::optimizer::Optimizer;
use crate::sampler::Sampler;
use crate::value::ValueHead;
use crate::{Adapter, BaseModel, Budget, EngineError, Limits, Model, Request};

pub struct Local {
    cpu: Cpu,
    model: Arc<Model>,
    base: BaseModel,
    adapter: Option<Arc<Adapter>>,
    /// Absent when the starting policy is the base model.
    start: Option<Arc<Adapter>>,
    /// Made when first needed, so that evaluation does not pay for it.
    optimizer: Option<Optimizer>,
    budget: Budget,
    interrupt: Interrupt,
    on_drawn: Box<dyn Fn(usize) + Send + Sync>,
    sampling_cache: KvCache,
    scoring_cache: KvCache,
    activations: Activations,
    gradients: Gradients,
    head: Head,
    slopes: Matrix<f32>,
}

/// Tokens to read, and tokens to score along the way. Unlike a [`Datum`]'s targets, those need not be
/// the tokens that come next, and a position may have several.
pub struct Labelled<'a> {
    pub input: &'a [TokenId],
    /// Each a position in `input`, and a token that might follow it.
    pub labels: Vec<(usize, TokenId)>,
    pub temperature: f32,
}

/// What a pass does besides giving log-probs.
#[derive(Clone, Copy, Default)]
struct Extras<'a> {
    has_values: bool,
    by_logprobs: Option<&'a dyn Loss>,
    by_values: Option<&'a dyn Loss>,
}

impl Local {
    /// `base` is what saved adapters name as their model. Without an adapter it cannot train.
    pub fn new(cpu: Cpu, model: impl Into<Arc<Model>>, base: BaseModel, adapter: Option<Adapter>) -> Self {
        let (model, adapter): (Arc<Model>, _) = (model.into(), adapter.map(Arc::new));
        let (config, rank) = (model.config(), adapter.as_ref().map_or(0, |adapter| adapter.rank));
        let changes_the_model = |adapter: &Arc<Adapter>| {
            adapter.loras.iter().any(|lora| lora.factors[1].values().any(|b| b != 0.0))
        };
        Self {
            start: adapter.clone().filter(changes_the_model),
            optimizer: None,
            budget: Budget::default(),
            interrupt: Interrupt::default(),
            on_drawn: Box::new(drop),
            sampling_cache: KvCache::new(config.heads, config.layers),
            scoring_cache: KvCache::new(config.heads, 1),
            activations: Activations::new(config),
            gradients: Gradients::new(config, rank),
            head: Head::new(config),
            slopes: Matrix::zeros(0, config.hidden),
            cpu,
            model,
            base,
            adapter,
        }
    }

    pub fn with_budget(self, budget: Budget) -> Self {
        Self { budget, ..self }
    }

    pub fn set_budget(&mut self, budget: Budget) {
        self.budget = budget;
    }

    /// Long calls check this between passes, and end with [`BackendError::Interrupted`].
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// Sampling may take minutes, so this is told of each pass, and how many tokens it drew.
    pub fn on_drawn(self, tell: impl Fn(usize) + Send + Sync + 'static) -> Self {
        Self { on_drawn: Box::new(tell), ..self }
    }

    /// The gradient gathered since the last step, by PEFT's names. Both factors have `rank` rows.
    pub fn gradient(&self) -> impl Iterator<Item = (String, &Matrix<f32>)> {
        self.optimizer.iter().flat_map(Optimizer::named).map(|(name, parameter)| (name, &parameter.gradient))
    }

    /// The adapter as it is now. Later steps do not change this copy.
    pub fn adapter(&self) -> Option<Arc<Adapter>> {
        self.adapter.clone()
    }

    /// As [`Backend::score`], under any adapter of this model.
    pub fn score_labels(
        &mut self,
        data: &[Labelled<'_>],
        adapter: Option<Arc<Adapter>>,
    ) -> Result<Vec<Scored>, BackendError> {
        self.pass_labels(data, adapter, Extras::default())
    }

    /// As [`Backend::forward_backward`].
    pub fn learn_labels(
        &mut self,
        data: &[Labelled<'_>],
        loss: &dyn Loss,
    ) -> Result<Vec<Scored>, BackendError> {
        self.pass_labels(data, self.adapter(), Extras { by_logprobs: Some(loss), ..Extras::default() })
    }

    /// Takes up Adam's averages from what [`Backend::save_state`] wrote beside this adapter.
    pub fn load_optimizer(&mut self, dir: &Path) -> Result<(), EngineError> {
        let adapter = self.adapter.as_ref().ok_or_else(no_adapter)?;
        self.optimizer = Some(Optimizer::load(dir, adapter, self.model.config().hidden)?);
        Ok(())
    }

    fn pass(
        &mut self,
        data: &[Datum],
        weights: Weights,
        extras: Extras<'_>,
    ) -> Result<Vec<Scored>, BackendError> {
        let data = data.iter().map(|datum| self.labelled(datum)).collect::<Result<Vec<_>, _>>()?;
        let adapter = if weights == Weights::Start { &self.start } else { &self.adapter };
        self.pass_labels(&data, adapter.clone(), extras)
    }

    /// Scores `data` a batch at a time. With a loss, each batch also goes backward.
    fn pass_labels(
        &mut self,
        data: &[Labelled<'_>],
        adapter: Option<Arc<Adapter>>,
        Extras { has_values, by_logprobs: loss, by_values }: Extras<'_>,
    ) -> Result<Vec<Scored>, BackendError> {
        data.iter().try_for_each(|datum| self.check(datum))?;
        let inputs = Vec::from_iter(data.iter().map(|datum| datum.input));
        let network = Network { cpu: &self.cpu, model: &self.model, adapter: adapter.as_deref() };
        let keep = match loss {
            None => Keep::Nothing,
            Some(_) if self.budget.recompute => Keep::Inputs,
            Some(_) => Keep::Everything,
        };
        let mut scored = vec![Scored::default(); data.len()];
        for (nth, members) in divide(&inputs, EXTRA_ROWS).into_iter().enumerate() {
            if nth > 0 && by_values.is_none() && self.interrupt.is_raised() {
                return Err(BackendError::Interrupted);
            }
            let sequences = Vec::from_iter(members.iter().map(|&index| inputs[index]));
            let mut batch = Batch::default();
            let placed = batch.pack(&[], &sequences, &mut self.scoring_cache);
            let picks = Vec::from_iter(
                members.iter().zip(&placed).flat_map(|(&index, placed)| picks(&data[index], placed)),
            );
            if picks.is_empty() {
                continue;
            }
            network.forward(&batch, &mut self.scoring_cache, &mut self.activations, keep);
            let slopes = loss.is_some().then_some(&mut self.slopes);
            let mut picked = self.head.pick(network, self.activations.output(), &picks, slopes)?.into_iter();
            for &index in &members {
                let own = picked.by_ref().take(data[index].labels.len());
                (scored[index].logprobs, scored[index].entropies) =
                    own.map(|picked| (picked.logprob, picked.entropy)).unzip();
            }
            let rows = Vec::from_iter(picks.iter().map(|&(row, _)| row));
            if has_values {
                let head = value_head(&mut self.optimizer, network)?;
                let mut values = head.forward(network, self.activations.output(), &rows).into_iter();
                for &index in &members {
                    scored[index].values = values.by_ref().take(data[index].labels.len()).collect();
                }
            }
            let Some(loss) = loss else { continue };

            let by_logprobs = differentiate(loss, &members, &mut scored, |scored| &scored.logprobs);
            let by_normed = &mut self.gradients.by_normed;
            by_normed.reset(batch.tokens.len());
            for (nth, (&row, by_logprob)) in rows.iter().zip(&by_logprobs).enumerate() {
                by_normed
                    .row_mut(row)
                    .iter_mut()
                    .zip(self.slopes.row(nth))
                    .for_each(|(sum, slope)| *sum += by_logprob * slope);
            }
            if let Some(loss) = by_values {
                let by_values = differentiate(loss, &members, &mut scored, |scored| &scored.values);
                value_head(&mut self.optimizer, network)?.backward(&rows, &by_values, by_normed);
            }
            let adapter = network.adapter.ok_or_else(no_adapter)?;
            let optimizer = self.optimizer.get_or_insert_with(|| Optimizer::new(adapter));
            let output = self.activations.output();
            self.head.backward(network, output, (&picks, &by_logprobs), &mut optimizer.parameters);
            let backward = Backward { network, adapter, optimizer, batch: &batch };
            backward.run(&mut self.scoring_cache, &mut self.activations, &mut self.gradients);
        }
        Ok(scored)
    }

    /// The model must read all the tokens before the last target.
    fn labelled<'a>(&self, datum: &'a Datum) -> Result<Labelled<'a>, EngineError> {
        self.model.config().check(&datum.tokens, 0)?;
        if datum.temperature <= 0.0
            || datum.targets.iter().any(|target| !(1..datum.tokens.len()).contains(target))
        {
            return Err(EngineError::Request(
                "a datum needs a temperature above 0, and targets after its first token".into(),
            ));
        }
        Ok(Labelled {
            input: &datum.tokens[..datum.targets.iter().copied().max().unwrap_or(0)],
            labels: datum.targets.iter().map(|&target| (target - 1, datum.tokens[target])).collect(),
            temperature: datum.temperature,
        })
    }

    fn check(&self, Labelled { input, labels, .. }: &Labelled<'_>) -> Result<(), EngineError> {
        if labels.iter().any(|&(position, _)| position >= input.len()) {
            return Err(EngineError::Request("a target lies beyond the end of its input".into()));
        }
        let (config, highest) = (self.model.config(), labels.iter().map(|&(_, token)| token).max());
        highest.map_or(Ok(()), |token| config.check(&[token], 0))?;
        if input.is_empty() { Ok(()) } else { config.check(input, 0) }
    }
}

fn picks<'a>(datum: &'a Labelled<'_>, placed: &'a Placed) -> impl Iterator<Item = (usize, Pick)> + 'a {
    let temperature = datum.temperature;
    let pick = move |token| Pick::new(temperature, Choice::Given(token));
    datum.labels.iter().map(move |&(position, token)| (placed.rows[position], pick(token)))
}

/// Adds each member's loss to its score, and returns the gradients by their `outputs`, end to end.
fn differentiate(
    loss: &dyn Loss,
    members: &[usize],
    scored: &mut [Scored],
    outputs: fn(&Scored) -> &[f32],
) -> Vec<f32> {
    let mut gradient = Vec::new();
    for &index in members {
        let outputs = outputs(&scored[index]);
        let output = loss.of(index, outputs);
        assert_eq!(output.gradient.len(), outputs.len(), "a loss gives a gradient for each target");
        scored[index].loss += output.value;
        gradient.extend(output.gradient);
    }
    gradient
}

fn value_head<'a>(
    optimizer: &'a mut Option<Optimizer>,
    Network { model, adapter, .. }: Network<'_>,
) -> Result<&'a mut ValueHead, EngineError> {
    let adapter = adapter.ok_or_else(no_adapter)?;
    let optimizer = optimizer.get_or_insert_with(|| Optimizer::new(adapter));
    Ok(optimizer.value_head.get_or_insert_with(|| ValueHead::new(model.config().hidden)))
}

fn no_adapter() -> EngineError {
    EngineError::Request("this model was opened without an adapter".into())
}

impl Backend for Local {
    fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Sample>, BackendError> {
        let config = self.model.config();
        requests.iter().try_for_each(|request| config.check(&request.prompt, request.max_tokens))?;
        let longest = requests.iter().map(|request| request.prompt.len()).max().unwrap_or(0);
        // The budget has already made sure of the pages, and the weights change too soon to keep any.
        let (places, rows) = (self.budget.places, longest + EXTRA_ROWS);
        let mut sampler = Sampler::new(Limits { places, rows, pages: None });
        for (id, request) in requests.iter().enumerate().filter(|(_, request)| request.max_tokens > 0) {
            sampler.start(id, Request::new(request.clone(), self.adapter.clone()));
        }
        let mut samples = vec![Sample { tokens: Vec::new(), stop: StopReason::Length }; requests.len()];
        while !sampler.is_idle() {
            if self.interrupt.is_raised() {
                return Err(BackendError::Interrupted);
            }
            let (cache, head) = (&mut self.sampling_cache, &mut self.head);
            let tick = sampler.tick(&self.cpu, &self.model, cache, &mut self.activations, head);
            let tick = tick.map_err(|failure| failure.error)?;
            (self.on_drawn)(tick.len());
            for drawn in tick {
                samples[drawn.id].tokens.push(drawn.token);
                samples[drawn.id].stop = drawn.stop.unwrap_or(StopReason::Length);
            }
        }
        Ok(samples)
    }

    fn score(&mut self, data: &[Datum], weights: Weights) -> Result<Vec<Vec<f32>>, BackendError> {
        Ok(self.pass(data, weights, Extras::default())?.into_iter().map(|scored| scored.logprobs).collect())
    }

    fn forward_backward(&mut self, data: &[Datum], loss: &dyn Loss) -> Result<Vec<Scored>, BackendError> {
        self.pass(data, Weights::Current, Extras { by_logprobs: Some(loss), ..Extras::default() })
    }

    fn step(&mut self, adam: &Adam) -> Result<f32, BackendError> {
        let adapter = Arc::make_mut(self.adapter.as_mut().ok_or_else(no_adapter)?);
        self.optimizer.get_or_insert_with(|| Optimizer::new(adapter)).step(&self.cpu, adapter, adam)
    }

    fn save_adapter(&self, dir: &Path) -> Result<(), BackendError> {
        Ok(self.adapter.as_ref().ok_or_else(no_adapter)?.save(dir, &self.base)?)
    }

    fn save_state(&self, dir: &Path) -> Result<(), BackendError> {
        self.save_adapter(dir)?;
        match (&self.optimizer, &self.adapter) {
            (Some(optimizer), _) => Ok(optimizer.save(dir)?),
            (None, adapter) => Ok(Optimizer::new(adapter.as_ref().ok_or_else(no_adapter)?).save(dir)?),
        }
    }

    fn load_state(&mut self, dir: &Path) -> Result<(), BackendError> {
        let (rank, loaded) =
            (self.adapter.as_ref().ok_or_else(no_adapter)?.rank, Adapter::load(dir, self.model.config(), 0)?);
        if loaded.rank != rank {
            return Err(EngineError::unusable(
                dir,
                format!("its rank is {}, but this run's is {rank}", loaded.rank),
            )
            .into());
        }
        self.optimizer = Some(Optimizer::load(dir, &loaded, self.model.config().hidden)?);
        self.adapter = Some(Arc::new(loaded));
        Ok(())
    }

    fn critic(&mut self) -> Option<&mut dyn Critic> {
        Some(self)
    }
}

impl Critic for Local {
    fn appraise(&mut self, data: &[Datum]) -> Result<Vec<Scored>, BackendError> {
        self.pass(data, Weights::Current, Extras { has_values: true, ..Extras::default() })
    }

    fn forward_backward_with_values(
        &mut self,
        data: &[Datum],
        by_logprobs: &dyn Loss,
        by_values: &dyn Loss,
    ) -> Result<Vec<Scored>, BackendError> {
        let extras = Extras { has_values: true, by_logprobs: Some(by_logprobs), by_values: Some(by_values) };
        self.pass(data, Weights::Current, extras)
    }
}
