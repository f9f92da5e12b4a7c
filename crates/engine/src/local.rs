//! [`Backend`] on this machine's processor.

use std::path::Path;

use clotho_core::{
    Adam, Backend, BackendError, Datum, Interrupt, Loss, Sample, SampleRequest, Scored, TokenId, Weights,
};
use clotho_kernels::{Choice, Cpu, KvCache, Matrix, Pick};

use crate::backward::{Backward, Gradients};
use crate::batch::{Batch, Placed, divide};
use crate::forward::{Activations, Keep, Network};
use crate::head::Head;
use crate::memory::EXTRA_ROWS;
use crate::optimizer::Optimizer;
use crate::sampler::Sampler;
use crate::{Adapter, BaseModel, Budget, EngineError, Model};

pub struct Local {
    cpu: Cpu,
    model: Model,
    base: BaseModel,
    adapter: Option<Adapter>,
    /// Absent when the starting policy is the base model.
    start: Option<Adapter>,
    /// Made when first needed, so that evaluation does not pay for it.
    optimizer: Option<Optimizer>,
    budget: Budget,
    interrupt: Interrupt,
    sampling_cache: KvCache,
    scoring_cache: KvCache,
    activations: Activations,
    gradients: Gradients,
    head: Head,
    slopes: Matrix<f32>,
}

impl Local {
    /// `base` is what saved adapters name as their model. Without an adapter it cannot train.
    pub fn new(cpu: Cpu, model: Model, base: BaseModel, adapter: Option<Adapter>) -> Self {
        let (config, rank) = (model.config(), adapter.as_ref().map_or(0, |adapter| adapter.rank));
        let changes_the_model =
            |adapter: &&Adapter| adapter.loras.iter().any(|lora| lora.factors[1].values().any(|b| b != 0.0));
        Self {
            start: adapter.as_ref().filter(changes_the_model).cloned(),
            optimizer: None,
            budget: Budget::default(),
            interrupt: Interrupt::default(),
            sampling_cache: KvCache::new(config.heads, config.layers),
            scoring_cache: KvCache::new(config.heads, 1),
            activations: Activations::new(config, rank),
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

    /// Long calls check this between passes, and end with [`BackendError::Interrupted`].
    pub fn with_interrupt(self, interrupt: Interrupt) -> Self {
        Self { interrupt, ..self }
    }

    /// The gradient gathered since the last step, by PEFT's names. Both factors have `rank` rows.
    pub fn gradient(&self) -> impl Iterator<Item = (String, &Matrix<f32>)> {
        self.optimizer.iter().flat_map(Optimizer::named).map(|(name, parameter)| (name, &parameter.gradient))
    }

    /// Scores `data` a batch at a time. With a loss, each batch also goes backward.
    fn pass(
        &mut self,
        data: &[Datum],
        weights: Weights,
        loss: Option<&dyn Loss>,
    ) -> Result<Vec<Scored>, BackendError> {
        let inputs = data.iter().map(|datum| self.input_of(datum)).collect::<Result<Vec<_>, _>>()?;
        let adapter = if weights == Weights::Start { &self.start } else { &self.adapter };
        let network = Network { cpu: &self.cpu, model: &self.model, adapter: adapter.as_ref() };
        let keep = match loss {
            None => Keep::Nothing,
            Some(_) if self.budget.recompute => Keep::Inputs,
            Some(_) => Keep::Everything,
        };
        let mut scored = vec![Scored::default(); data.len()];
        for (nth, members) in divide(&inputs, EXTRA_ROWS).into_iter().enumerate() {
            if nth > 0 && self.interrupt.is_raised() {
                return Err(BackendError::Interrupted);
            }
            let sequences = Vec::from_iter(members.iter().map(|&index| inputs[index]));
            let (batch, placed) = Batch::pack(&sequences, &mut self.scoring_cache);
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
                let own = picked.by_ref().take(data[index].targets.len());
                (scored[index].logprobs, scored[index].entropies) =
                    own.map(|picked| (picked.logprob, picked.entropy)).unzip();
            }
            let Some(loss) = loss else { continue };

            let mut by_logprobs = Vec::with_capacity(picks.len());
            for &index in &members {
                let output = loss.of(index, &scored[index].logprobs);
                assert_eq!(
                    output.gradient.len(),
                    data[index].targets.len(),
                    "a loss gives a gradient for each target"
                );
                scored[index].loss = output.value;
                by_logprobs.extend(output.gradient);
            }
            let by_normed = &mut self.gradients.by_normed;
            by_normed.reset(batch.tokens.len());
            for (nth, (&(row, _), by_logprob)) in picks.iter().zip(by_logprobs).enumerate() {
                by_normed
                    .row_mut(row)
                    .iter_mut()
                    .zip(self.slopes.row(nth))
                    .for_each(|(sum, slope)| *sum += by_logprob * slope);
            }
            let adapter = network.adapter.ok_or_else(no_adapter)?;
            let optimizer = self.optimizer.get_or_insert_with(|| Optimizer::new(adapter));
            let backward = Backward { network, adapter, optimizer, batch: &batch };
            backward.run(&mut self.scoring_cache, &mut self.activations, &mut self.gradients);
        }
        Ok(scored)
    }

    /// The tokens that the model must read: all before the last target.
    fn input_of<'a>(&self, datum: &'a Datum) -> Result<&'a [TokenId], EngineError> {
        self.check(&datum.tokens, 0)?;
        if datum.temperature <= 0.0
            || datum.targets.iter().any(|target| !(1..datum.tokens.len()).contains(target))
        {
            return Err(EngineError::Request(
                "a datum needs a temperature above 0, and targets after its first token".into(),
            ));
        }
        Ok(&datum.tokens[..datum.targets.iter().copied().max().unwrap_or(0)])
    }

    fn check(&self, tokens: &[TokenId], more: usize) -> Result<(), EngineError> {
        let (config, len) = (self.model.config(), tokens.len().saturating_add(more));
        let problem = match tokens.iter().max() {
            None => "a sequence has no tokens".to_owned(),
            Some(&id) if id as usize >= config.vocab => {
                format!(
                    "token {id} is outside the model's {} tokens. Check that the tokenizer is the model's own",
                    config.vocab
                )
            }
            _ if len > config.context => {
                format!("{len} tokens exceed the model's context of {}", config.context)
            }
            _ => return Ok(()),
        };
        Err(EngineError::Request(problem))
    }
}

fn picks<'a>(datum: &'a Datum, placed: &'a Placed) -> impl Iterator<Item = (usize, Pick)> + 'a {
    let pick =
        |target: usize| Pick { temperature: datum.temperature, choice: Choice::Given(datum.tokens[target]) };
    datum.targets.iter().map(move |&target| (placed.rows[target - 1], pick(target)))
}

fn no_adapter() -> EngineError {
    EngineError::Request("this model was opened without an adapter".into())
}

impl Backend for Local {
    fn sample(&mut self, requests: &[SampleRequest]) -> Result<Vec<Sample>, BackendError> {
        requests.iter().try_for_each(|request| self.check(&request.prompt, request.max_tokens))?;
        let sampler = Sampler {
            network: Network { cpu: &self.cpu, model: &self.model, adapter: self.adapter.as_ref() },
            cache: &mut self.sampling_cache,
            activations: &mut self.activations,
            head: &mut self.head,
            places: self.budget.places,
            interrupt: &self.interrupt,
        };
        sampler.run(requests)
    }

    fn score(&mut self, data: &[Datum], weights: Weights) -> Result<Vec<Vec<f32>>, BackendError> {
        Ok(self.pass(data, weights, None)?.into_iter().map(|scored| scored.logprobs).collect())
    }

    fn forward_backward(&mut self, data: &[Datum], loss: &dyn Loss) -> Result<Vec<Scored>, BackendError> {
        self.pass(data, Weights::Current, Some(loss))
    }

    fn step(&mut self, adam: &Adam) -> Result<f32, BackendError> {
        let adapter = self.adapter.as_mut().ok_or_else(no_adapter)?;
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
        self.optimizer = Some(Optimizer::load(dir, &loaded)?);
        self.adapter = Some(loaded);
        Ok(())
    }
}
